// Runs before each page's own scripts, so that tests can observe the page and fire its timeouts.

window.pageErrors = [];
addEventListener("error", ({ message }) => pageErrors.push(message));
addEventListener("unhandledrejection", ({ reason }) => pageErrors.push(String(reason)));
addEventListener("securitypolicyviolation", ({ violatedDirective }) => pageErrors.push(violatedDirective));

// A timeout of 4 seconds or more fires only when a test requests it, never because the machine is busy.
const heldTimeouts = new Map();
const [nativeSetTimeout, nativeClearTimeout] = [setTimeout, clearTimeout];
window.setTimeout = (callback, delayMs) => {
  if (!(delayMs >= 4000)) return nativeSetTimeout(callback, delayMs);
  const id = nativeSetTimeout(() => {});
  heldTimeouts.set(id, { callback, delayMs });
  return id;
};
window.clearTimeout = (id) => heldTimeouts.delete(id) || nativeClearTimeout(id);

/** Fire the held timeouts of `seconds`, and return their count. */
window.fireTimeouts = (seconds) => {
  const matching = [...heldTimeouts].filter(([, { delayMs }]) => delayMs === 1000 * seconds);
  for (const [id] of matching) heldTimeouts.delete(id);
  for (const [, { callback }] of matching) callback();
  return matching.length;
};

// If `camera` is set, it replaces the browser's getUserMedia.
window.tracks = [];
if (navigator.mediaDevices) {
  const nativeGetUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async (constraints) => {
    const stream = await (window.camera ?? nativeGetUserMedia)(constraints);
    tracks.push(...stream.getTracks());
    return stream;
  };
}

/** Use a camera that loops through the images at `urls`, 30 a second, while `isCameraRunning`. */
window.setCameraFrames = async (urls) => {
  const images = urls.map((src) => Object.assign(new Image(), { src }));
  await Promise.all(images.map((image) => image.decode()));
  const canvas = Object.assign(document.createElement("canvas"), { width: images[0].width, height: images[0].height });
  const drawFrame = () => canvas.getContext("2d").drawImage(images[Math.floor(performance.now() * 0.03) % images.length], 0, 0);
  window.isCameraRunning = true;
  drawFrame();
  setInterval(() => isCameraRunning && drawFrame(), 33);
  window.camera = () => canvas.captureStream();
};

window.framesSent = 0;
const { send } = WebSocket.prototype;
WebSocket.prototype.send = function (data) {
  if (typeof data !== "string") framesSent++;
  send.call(this, data);
};

window.getElement = () => document.querySelector("facevouch-capture");

/** The first match of `selector` in the element's shadow DOM, or else in the document. */
window.query = (selector) => getElement()?.shadowRoot?.querySelector(selector) ?? document.querySelector(selector);

/** The name of the displayed screen, and all visible text. */
window.readScreen = () => {
  const frame = getElement()?.shadowRoot?.querySelector("#frame:not([hidden])");
  return [frame ? getElement().screen : document.body.dataset.state, `${document.body.innerText}\n${frame?.innerText ?? ""}`];
};

window.events = [];
for (const type of ["screen", "step", "retry", "error", "end", "close"]) {
  addEventListener(`facevouch-${type}`, ({ detail }) => events.push([type, detail]));
}

/** Resolves to a View of its own in the element, with `cameraCount` cameras, to render any screen. */
window.createView = async (cameraCount = 0) => {
  const { View } = await import(new URL("static/component/view.js", location.href));
  const listCameras = () => Array.from({ length: cameraCount }, (_, index) => ({ deviceId: `${index}`, label: `USB camera ${index + 1}` }));
  const onScreen = ({ screen }) => getElement().setAttribute("screen", screen);
  const view = new View(getElement().shadowRoot, { headingLevel: 1, closable: true }, { onScreen, listCameras });
  while (query("#frame").hidden) await new Promise((resolve) => setTimeout(resolve, 20));
  return view;
};
