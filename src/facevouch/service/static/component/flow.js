// The transitions between the element's screens, for one session.

import { runAttempt } from "./attempt.js";
import { Camera } from "./camera.js";
import { CaptureError, sleep } from "./errors.js";
import { SERVICE_URL, fetchQrCode, fetchState, getReasons } from "./session.js";
import { isBrowserSupported } from "./support.js";
import { View } from "./view.js";

const CONNECTION_ERROR_CODES = ["dropped", "no_answer", "offline"];
const LOOPBACK_HOST = /^(127\.[\d.]+|\[::1\]|(.+\.)?localhost)$/;
const LOADING_DELAY_MS = 400; // a screen that is displayed for less than this only flickers
const POLL_INTERVAL_MS = 700;
const OWN_ATTEMPT_TIMEOUT_MS = 20_000; // until an attempt in progress is no longer taken for the one that broke
const LOCK_POLL_SECONDS = 10; // the backend may lift a lock early
const MAX_TIMEOUT_MS = 2 ** 31 - 1; // a longer timer fires at once

export class CaptureFlow {
  #options;
  #emit;
  #view;
  #camera;
  #state = null; // the latest pending state that the user was shown
  #isMirrored = null; // the user's choice, which takes precedence over the session's
  #task = new AbortController(); // aborted by the next transition, so that a late response changes no screen

  /** Render into `root` with the element's `options` until `signal` aborts. `emit(type, detail)` dispatches an event. */
  constructor(root, options, emit, signal) {
    this.#options = options;
    this.#emit = emit;
    this.#view = new View(root, options, {
      onScreen: (detail) => emit("screen", detail),
      onClose: () => emit("close", null),
      listCameras: () => this.#camera.listDevices(),
      onCameraSelected: (deviceId) => this.#selectCamera(deviceId),
      onMirroredChanged: (isMirrored) => (this.#isMirrored = isMirrored),
    });
    this.#camera = new Camera(this.#view.video);
    signal.addEventListener("abort", () => {
      this.#task.abort();
      this.#view.detach();
    });
  }

  start() {
    this.#view.showScreen("loading");
    if (this.#options.token) this.#refreshState((state) => this.#showStart(state));
  }

  /** Abort the current task, and return the signal of the next. */
  #startTask() {
    this.#task.abort();
    this.#task = new AbortController();
    return this.#task.signal;
  }

  /**
   * Fetch the state until no attempt is in progress. Show the final screen if the session has ended, or else call
   * `onPending(state)`. If a request fails, offer to repeat it with `onPendingAfterRetry` as the callback.
   */
  async #refreshState(onPending, { onPendingAfterRetry = onPending, waitingScreen = "loading", inUseDelayMs = 0 } = {}) {
    const signal = this.#startTask();
    let isInUse = false;
    let isOwnAttempt = inUseDelayMs > 0;
    const loadingTimer = setTimeout(() => signal.aborted || isInUse || this.#view.showScreen(waitingScreen), LOADING_DELAY_MS);
    const ownAttemptTimer = setTimeout(() => (isOwnAttempt = false), inUseDelayMs);
    try {
      for (;;) {
        const state = await this.#fetchState(signal);
        if (state.status !== "pending") return this.#showEnd(state);
        // After another tab's attempt, the camera must not turn on by itself.
        if (!state.is_checking) return isInUse ? this.#showStart(state) : onPending(state);
        if (!isOwnAttempt && !isInUse) {
          isInUse = true;
          this.#view.showScreen("in_use");
        }
        await sleep(POLL_INTERVAL_MS);
      }
    } catch (error) {
      if (!signal.aborted) this.#showRequestError(error, () => this.#refreshState(onPendingAfterRetry));
    } finally {
      [loadingTimer, ownAttemptTimer].forEach((timer) => clearTimeout(timer));
    }
  }

  async #fetchState(signal) {
    const state = await fetchState(this.#options.token);
    if (signal.aborted) throw new CaptureError("stopped");
    if (state.status !== "unknown") this.#view.setSession(state);
    return state;
  }

  #showRequestError(error, retry) {
    if (!(error instanceof CaptureError)) throw error;
    const signal = this.#startTask();
    this.#view.showScreen(error.code, { label: "again", action: retry });
    addEventListener("online", retry, { signal });
    this.#emit("error", { code: error.code });
  }

  #showStart(state) {
    if (!isBrowserSupported) this.#view.showScreen("old_browser");
    else if (state.guidance.length) this.#showRetry(state); // reloaded after an attempt
    else this.#offerAttempt(state.challenge ? "start" : "start_still", state, { label: "start" });
  }

  /** The session may have ended since it was last read, and then the camera must stay off. */
  #requestAttempt() {
    const onPendingAfterRetry = (state) => this.#showStart(state);
    this.#refreshState((state) => this.#runAttempt(state), { onPendingAfterRetry });
  }

  async #runAttempt(state) {
    if (state.retry_after) return this.#showLock(state);
    this.#state = state;
    const signal = this.#startTask();
    const controller = new AbortController();
    signal.addEventListener("abort", () => controller.abort(new CaptureError("stopped")));
    const onStep = (step) => this.#emit("step", step);
    const attempt = { camera: this.#camera, view: this.#view, token: this.#options.token, mirrored: this.#getMirrored(state), onStep };
    try {
      const finalState = await runAttempt(attempt, controller);
      if (finalState.status === "pending") this.#showRetry(finalState);
      else this.#showEnd(finalState);
    } catch (error) {
      if (signal.aborted) return;
      if (error.wasStreaming) this.#recoverFrom(error);
      else this.#showError(error, state);
    }
  }

  #getMirrored(state) {
    return this.#isMirrored ?? Boolean(this.#options.mirrored || state.mirrored);
  }

  #selectCamera(deviceId) {
    this.#camera.deviceId = deviceId;
    if (this.#view.screen !== "capturing") return;
    this.#refreshState((state) => this.#runAttempt(state), { inUseDelayMs: OWN_ATTEMPT_TIMEOUT_MS });
  }

  /** The service may have evaluated the attempt although its response was lost, so check before showing `error`. */
  #recoverFrom(error) {
    const wasEvaluated = (state) => state.tries_left < this.#state.tries_left && state.guidance.length > 0;
    const resume = (state) => (wasEvaluated(state) ? this.#showRetry(state) : this.#showStart({ ...state, guidance: [] }));
    if (error.code === "in_use") return this.#refreshState(resume);
    const onPending = (state) => (CONNECTION_ERROR_CODES.includes(error.code) && wasEvaluated(state) ? this.#showRetry(state) : this.#showError(error, state));
    this.#refreshState(onPending, { onPendingAfterRetry: resume, waitingScreen: "checking", inUseDelayMs: OWN_ATTEMPT_TIMEOUT_MS });
  }

  #showRetry(state) {
    const reasons = getReasons(state);
    // With too few frames the other reasons are unreliable, so they are not shown.
    if (reasons.includes("too_few_frames")) this.#offerAttempt("slow", state, { lines: this.#formatAllowance(state) });
    else {
      const lines = [...this.#formatAdvice(reasons), this.#formatTriesLeft(state)];
      this.#offerAttempt("retry", state, { lines, offersMirroring: reasons.includes("mirrored_camera") });
    }
    this.#emit("retry", { reasons, triesLeft: state.tries_left });
  }

  #showError({ code, reason, wasStreaming }, state) {
    const { screens, reasons } = this.#view.messages;
    const lines = [code === "timeout" && reasons[reason], ...(wasStreaming ? this.#formatAllowance(state) : [])];
    this.#offerAttempt(code in screens ? code : "failed", state, { lines });
    this.#emit("error", { code });
  }

  #offerAttempt(screen, state, { lines, label = "again", offersMirroring = false }) {
    if (state.retry_after) return this.#showLock(state);
    this.#state = state;
    this.#startTask();
    const mirrored = this.#getMirrored(state);
    const { noHandoff, handedOff } = this.#options;
    this.#view.showScreen(screen, {
      lines,
      label,
      action: () => this.#requestAttempt(),
      secondary: noHandoff || handedOff ? null : { label: "use_phone", action: () => this.#showHandoff() },
      mirrored: offersMirroring || this.#isMirrored !== null ? mirrored : null,
      offersCameras: true,
    });
    if (!(state.expires_in > 0)) return;
    const onPending = (newState) => this.#offerAttempt(screen, newState, { lines, label, offersMirroring });
    this.#scheduleRefresh(state.expires_in, onPending);
  }

  #showLock(state) {
    this.#state = state;
    this.#startTask();
    const seconds = state.retry_after;
    const advice = state.guidance.length ? this.#formatAdvice(getReasons(state)) : [];
    const note = this.#view.format(this.#view.messages.notes.retry_time, { time: this.#view.formatDelay(seconds) });
    this.#view.showScreen("locked", { lines: [...advice, note] });
    this.#scheduleRefresh(Math.min(seconds, LOCK_POLL_SECONDS), (newState) => this.#showStart(newState));
  }

  /** Refresh the state just after `seconds`, unless the screen has changed by then. */
  #scheduleRefresh(seconds, onPending) {
    const timer = setTimeout(() => this.#refreshState(onPending), Math.min(1000 * seconds + POLL_INTERVAL_MS, MAX_TIMEOUT_MS));
    this.#task.signal.addEventListener("abort", () => clearTimeout(timer));
  }

  /** Show the QR code, and follow the session while a phone runs its attempts. */
  async #showHandoff() {
    const signal = this.#startTask();
    const { notes } = this.#view.messages;
    const secondary = { label: "use_this_device", action: () => this.#refreshState((state) => this.#showStart(state)) };
    try {
      for (let qrCode; ; await sleep(POLL_INTERVAL_MS)) {
        const state = await this.#fetchState(signal);
        if (state.status !== "pending") return this.#showEnd(state);
        qrCode ??= await fetchQrCode(this.#options.token);
        const lines = [LOOPBACK_HOST.test(SERVICE_URL.hostname) && notes.loopback, state.is_checking && notes.phone_active];
        if (!signal.aborted) this.#view.showScreen("handoff", { lines, qrCode, secondary });
      }
    } catch (error) {
      if (!signal.aborted) this.#showRequestError(error, () => this.#showHandoff());
    }
  }

  #showEnd(state) {
    this.#startTask();
    const { status } = state;
    const wasPending = this.#state !== null;
    const reasons = status === "exhausted" ? getReasons(state) : [];
    const lines = [...(reasons.length ? this.#formatAdvice(reasons) : []), this.#options.handedOff && this.#view.messages.notes.other_device];
    this.#view.showScreen(status === "decided" && !wasPending ? "used" : status, { lines });
    this.#emit("end", { status: status === "unknown" ? "expired" : status, wasPending });
  }

  #formatAdvice(reasons) {
    const sentences = this.#view.messages.reasons;
    const shownReasons = reasons.includes("mirrored_camera") ? ["mirrored_camera"] : reasons; // it explains `wrong_move`
    const advice = shownReasons.map((reason) => sentences[reason]).filter(Boolean);
    return advice.length ? advice : [sentences.face_unclear];
  }

  #formatTriesLeft(state) {
    return this.#view.format(this.#view.messages.labels.tries_left, { count: state.tries_left });
  }

  #formatAllowance(state) {
    return [state.free_interruptions === 0 && this.#view.messages.notes.interruptions_cost, this.#formatTriesLeft(state)];
  }
}
