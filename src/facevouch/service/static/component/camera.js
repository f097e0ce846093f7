// The camera: its preview, and its frames as JPEG.

import { CaptureError, withTimeout } from "./errors.js";

const MAX_SIDE = 640;
const JPEG_QUALITY = 0.85;
const PERMISSION_TIMEOUT_MS = 60_000;
const FIRST_FRAME_TIMEOUT_MS = 12_000;
const FRAME_TIMEOUT_MS = 4000; // below the service's idle timeout, so that the error names the camera
const CODE_BY_ERROR_NAME = {
  NotAllowedError: "camera_denied",
  NotFoundError: "camera_missing",
  NotReadableError: "camera_busy",
  AbortError: "camera_busy", // Firefox's name for it
  OverconstrainedError: "camera_missing", // the selected camera was disconnected
  SecurityError: "camera_not_passed",
};

export class Camera {
  /** The selected camera, or null for the browser's choice. */
  deviceId = null;
  #video;
  #canvas = document.createElement("canvas");

  /** `video` is the element that shows the preview. */
  constructor(video) {
    this.#video = video;
  }

  /** Turn the camera on until `controller` is aborted. A camera that stops aborts it. */
  async open(controller) {
    if (!isSecureContext) throw new CaptureError("insecure");
    if (!navigator.mediaDevices) throw new CaptureError("old_browser");
    this.#video.srcObject = await withTimeout(PERMISSION_TIMEOUT_MS, "camera_unanswered", this.#requestStream(controller.signal));
    this.#getTrack().onended = () => controller.abort(new CaptureError("camera_stopped"));
  }

  /** Turn the camera off. */
  close() {
    this.#getTrack()?.stop();
  }

  /** Resolves to `{deviceId, label, isSelected}` for each camera. Browsers list none before permission is granted. */
  async listDevices() {
    const devices = (await listVideoInputs()).filter(({ label }) => label);
    const selectedId = this.deviceId ?? this.#getTrack()?.getSettings().deviceId;
    return devices.map(({ deviceId, label }) => ({ deviceId, label, isSelected: deviceId === selectedId }));
  }

  /** Resolves to false if the browser plays video only on a tap, as Android's WebView does by default. */
  playPreview() {
    const onRejected = (error) => {
      if (error.name === "NotAllowedError") return false;
      throw new CaptureError("camera_failed");
    };
    return withTimeout(FIRST_FRAME_TIMEOUT_MS, "camera_silent", this.#video.play().then(() => true, onRejected));
  }

  /** Resolves when the camera has delivered a new frame. */
  waitForFrame() {
    return withTimeout(FRAME_TIMEOUT_MS, "camera_silent", new Promise((resolve) => this.#video.requestVideoFrameCallback(resolve)));
  }

  /** The current frame as JPEG bytes, neither cropped nor flipped. */
  captureJpeg() {
    const [video, canvas] = [this.#video, this.#canvas];
    const scale = Math.min(1, MAX_SIDE / Math.max(video.videoWidth, video.videoHeight));
    canvas.width = Math.round(video.videoWidth * scale);
    canvas.height = Math.round(video.videoHeight * scale);
    canvas.getContext("2d", { willReadFrequently: true }).drawImage(video, 0, 0, canvas.width, canvas.height);
    // toBlob() waits for idle time, which a slow phone never has.
    const binary = atob(canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1]);
    const bytes = new Uint8Array(binary.length);
    for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
    return bytes;
  }

  #getTrack() {
    return this.#video.srcObject?.getVideoTracks()[0];
  }

  async #requestStream(signal) {
    const device = this.deviceId ? { deviceId: { exact: this.deviceId } } : { facingMode: "user" };
    const constraints = { video: { ...device, width: MAX_SIDE, height: 480, frameRate: 30 } };
    const stream = await navigator.mediaDevices.getUserMedia(constraints).catch(async (error) => {
      if (error.name === "NotAllowedError" && (await isBlockedByPolicy())) throw new CaptureError("camera_not_passed");
      if (CODE_BY_ERROR_NAME[error.name] === "camera_missing") this.deviceId = null;
      throw new CaptureError(CODE_BY_ERROR_NAME[error.name] ?? "camera_failed");
    });
    const stop = () => stream.getTracks().forEach((track) => track.stop());
    signal.addEventListener("abort", stop);
    if (signal.aborted) stop(); // permission was granted after the timeout
    return stream;
  }
}

async function listVideoInputs() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  return devices.filter(({ kind }) => kind === "videoinput");
}

/** An iframe without `allow="camera"` gets the same error as a denial by the user. */
async function isBlockedByPolicy() {
  if (document.featurePolicy) return !document.featurePolicy.allowsFeature("camera");
  return parent !== window && !(await listVideoInputs()).length;
}
