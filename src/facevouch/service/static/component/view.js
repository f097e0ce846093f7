// The element's rendering. It holds no session state but the language and the return URL.

import { brand } from "../../component/config.js";
import { formatMessage, selectLanguage } from "./messages.js";
import { SERVICE_URL } from "./session.js";
import { STEP_DRAWINGS, TEMPLATE, TICK_ICON } from "./template.js";

const STYLE_SHEETS = ["../base.css", "component.css"];
const SYMBOLS = { loading: "busy", checking: "busy", start: "none", start_still: "none", handoff: "none", asking: "face", tap: "face", decided: "sent", used: "sent" };
const WAITING_SCREENS = ["loading", "asking", "checking", "in_use"];
const TIME_UNITS = [["hour", 3600], ["minute", 60], ["second", 1]]; // with their lengths in seconds
const QR_QUIET_ZONE = 4; // modules

export class View {
  messages;
  screen = null;
  video;
  #elements;
  #options;
  #handlers;
  #returnUrl;
  #isDetached = false;

  /** Replace the content of the shadow `root`. `handlers` receives the user's input and each change of screen. */
  constructor(root, options, handlers) {
    [this.#options, this.#handlers] = [options, handlers];
    root.innerHTML = TEMPLATE;
    this.#elements = Object.fromEntries([...root.querySelectorAll("[id]")].map((element) => [element.id, element]));
    const { frame, title, preview, cameras, mirrored } = this.#elements;
    Promise.all(STYLE_SHEETS.map((path) => loadStyleSheet(root, path))).then(() => (frame.hidden = false));
    title.setAttribute("aria-level", options.headingLevel ?? 2);
    this.video = root.querySelector("video");
    this.video.onresize = () => this.video.videoWidth && preview.style.setProperty("--aspect", this.video.videoWidth / this.video.videoHeight);
    cameras.onchange = () => handlers.onCameraSelected(cameras.value);
    mirrored.onchange = ({ target }) => handlers.onMirroredChanged(target.checked);
    this.#showBrand();
    this.setSession({});
  }

  /** Ignore the user's input from now on. */
  detach() {
    this.#isDetached = true;
  }

  /** Use the language and the return URL of the session's `state` from the next screen on. */
  setSession(state) {
    const { language, returnUrl, handedOff } = this.#options;
    const { tag, messages } = selectLanguage(language, state.language);
    this.messages = messages;
    this.#elements.frame.lang = tag;
    // The user is signed in on the device that showed the QR code, so only that one may return to the site.
    this.#returnUrl = handedOff ? null : (state.return_url ?? returnUrl);
  }

  /** Replace the placeholders of `message` with the brand's name and `values`. */
  format(message, values = {}) {
    return formatMessage(message, { name: brand.name ?? this.messages.labels.this_service, ...values });
  }

  /** A delay of `seconds` in the current language, such as "in 5 minutes". */
  formatDelay(seconds) {
    const [unit, length] = TIME_UNITS.find(([, unitSeconds]) => seconds >= 2 * unitSeconds) ?? TIME_UNITS.at(-1);
    return new Intl.RelativeTimeFormat(this.#elements.frame.lang).format(Math.ceil(seconds / length), unit);
  }

  /**
   * Show the catalogue's screen `name` with extra `lines`. `label` and `action` make the main button, and `secondary`
   * another. `mirrored` is the state of that checkbox, or null to hide it.
   */
  showScreen(name, { lines = [], label, action, secondary, mirrored = null, offersCameras = false, qrCode } = {}) {
    const { frame, title, text, privacy, mirrored: checkbox } = this.#elements;
    const [heading, explanation] = this.messages.screens[name];
    this.#render(name, { offersCameras }, () => {
      frame.dataset.symbol = SYMBOLS[name] ?? "problem";
      setText(title, this.format(heading));
      setText(text, [this.format(explanation), ...lines].filter(Boolean).join("\n"));
      this.#setButton("action", label, action);
      this.#setButton("secondary", secondary?.label, secondary?.action);
      this.#showBackLink(SYMBOLS[name] === "sent" ? "continue" : "back", Boolean(label || secondary) || WAITING_SCREENS.includes(name));
      Object.assign(privacy, { hidden: !(name in STEP_DRAWINGS), textContent: this.format(this.messages.notes.privacy) });
      checkbox.hidden = mirrored === null;
      checkbox.firstChild.checked = Boolean(mirrored);
      checkbox.lastChild.textContent = this.messages.labels.mirrored;
      if (qrCode) this.#drawQrCode(qrCode);
    });
  }

  /** Show the preview. `mirrored` is whether the camera's frames are, and `onStop` is the button's action. */
  showCamera({ mirrored, onStop }) {
    const { frame, status } = this.#elements;
    this.#render("capturing", { offersCameras: true }, () => {
      frame.classList.toggle("mirrored", mirrored);
      status.lastElementChild.setAttribute("aria-label", this.messages.labels.progress);
      // It is not the Start button, so that a second Enter cannot press it.
      this.#setButton("stop", "stop", onStop);
      this.showStep({ prompt: null, progress: 0 });
    });
  }

  /** Show a step, with the hint for `reason`. `fit` is "absent", "far", "near", "poor" or "good". */
  showStep({ prompt, progress, completedMoves = 0, totalMoves = 0, reason, fit }) {
    const { frame, title, text, ring, ticks, status } = this.#elements;
    setText(title, this.messages.prompts[prompt ?? "position"]);
    setText(text, this.messages.reasons[reason] ?? "");
    const wasMoveCompleted = completedMoves > ticks.querySelectorAll(".done").length;
    frame.classList.toggle("move-completed", prompt === "centre" && (wasMoveCompleted || frame.classList.contains("move-completed")));
    Object.assign(frame.dataset, { prompt: prompt ?? "position", fit: fit ?? "absent" });
    ring.style.setProperty("--progress", progress);
    status.lastElementChild.value = progress;
    if (ticks.childElementCount !== totalMoves) ticks.innerHTML = TICK_ICON.repeat(totalMoves);
    [...ticks.children].forEach((tick, index) => tick.classList.toggle("done", index < completedMoves));
    ticks.hidden = !totalMoves;
    ticks.setAttribute("aria-label", this.format(this.messages.labels.moves, { count: completedMoves, total: totalMoves }));
  }

  /** Withdraw the prompt while the service does not respond. */
  showStall() {
    const { frame, title, text } = this.#elements;
    Object.assign(frame.dataset, { prompt: "position", fit: "absent" });
    setText(title, this.messages.labels.wait);
    setText(text, "");
  }

  /** Change to `screen` with `update`, and keep the keyboard focus inside the element. */
  #render(screen, { offersCameras }, update) {
    const { frame, action, secondary, stop, back, cameras, mirrored, privacy } = this.#elements;
    const focused = frame.getRootNode().activeElement;
    const isNew = screen !== this.screen;
    this.screen = frame.dataset.screen = screen;
    if (isNew) for (const element of [action, secondary, stop, back, cameras, mirrored, privacy]) element.hidden = true;
    this.#showSteps(screen);
    update();
    if (offersCameras) this.#showCameras(screen);
    if (!isNew) return;
    if (focused) (action.hidden ? frame : action).focus({ preventScroll: true });
    this.#handlers.onScreen({ screen, title: this.format(this.messages.screens.start[0]), language: frame.lang, returnUrl: this.#returnUrl });
  }

  #setButton(id, label, action) {
    const button = this.#elements[id];
    button.hidden = !label;
    setText(button, this.messages.labels[label] ?? "");
    button.dataset.label = label;
    button.onclick = (event) => {
      if (event.detail <= 1 && !this.#isDetached) action(); // a double click must not press the next screen's button
    };
  }

  #showBackLink(label, isQuiet) {
    const { back } = this.#elements;
    back.hidden = !(this.#returnUrl || this.#options.closable);
    setText(back, this.messages.labels[label]);
    back.classList.toggle("quiet", isQuiet);
    back.href = this.#returnUrl ?? "#";
    back.onclick = (event) => {
      if (!this.#returnUrl) event.preventDefault();
      this.#handlers.onClose();
    };
  }

  #showBrand() {
    const { frame, brand: header } = this.#elements;
    const [logo, name] = header.children;
    header.hidden = !(brand.name || brand.hasLogo);
    name.textContent = brand.name;
    if (brand.hasLogo) Object.assign(logo, { src: new URL("component/logo", SERVICE_URL), hidden: false });
    if (!brand.colour) return;
    frame.style.setProperty("--accent", brand.colour);
    frame.style.setProperty("--on-accent", brand.textColour);
  }

  #showSteps(screen) {
    const { steps } = this.#elements;
    const items = (this.messages.steps[screen] ?? []).map((caption, index) => {
      const item = Object.assign(document.createElement("li"), { dir: "auto" });
      if (screen in STEP_DRAWINGS) item.innerHTML = `<svg viewBox="0 0 80 80" aria-hidden="true">${STEP_DRAWINGS[screen][index]}</svg>`;
      item.append(caption);
      return item;
    });
    steps.replaceChildren(...items);
    steps.hidden = !items.length;
    steps.classList.toggle("drawn", screen in STEP_DRAWINGS);
  }

  async #showCameras(screen) {
    const { cameras } = this.#elements;
    const devices = await this.#handlers.listCameras();
    if (screen !== this.screen) return;
    cameras.replaceChildren(...devices.map(({ deviceId, label, isSelected }) => new Option(label, deviceId, isSelected, isSelected)));
    cameras.setAttribute("aria-label", this.messages.labels.camera);
    cameras.hidden = devices.length < 2;
  }

  #drawQrCode(rows) {
    const { qr } = this.#elements;
    const side = rows.length + 2 * QR_QUIET_ZONE;
    qr.setAttribute("viewBox", `${-QR_QUIET_ZONE} ${-QR_QUIET_ZONE} ${side} ${side}`);
    qr.setAttribute("aria-label", this.messages.labels.qr_code);
    const runs = rows.flatMap((row, y) => [...row.matchAll(/1+/g)].map((run) => `M${run.index} ${y}h${run[0].length}v1H${run.index}z`));
    qr.firstChild.setAttribute("d", runs.join(""));
  }
}

/** Resolves when the style sheet at `path` has loaded into `root`, or has failed to. */
function loadStyleSheet(root, path) {
  return new Promise((resolve) => {
    const properties = { rel: "stylesheet", href: new URL(path, import.meta.url), onload: resolve, onerror: resolve };
    root.append(Object.assign(document.createElement("link"), properties));
  });
}

/** Screen readers announce a live region on every write, even of the same text. */
function setText(element, content) {
  if (element.textContent !== content) element.textContent = content;
}
