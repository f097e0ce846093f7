// One attempt over a WebSocket: the element sends frames, and the service responds to each with a step.

import { CaptureError, withTimeout } from "./errors.js";
import { SERVICE_URL } from "./session.js";

const PROTOCOL_VERSION = 2;
const FRAME_INTERVAL_MS = 100;
const MAX_FRAMES_IN_FLIGHT = 2;
const CONNECT_TIMEOUT_MS = 10_000;
const SLOW_RESPONSE_MS = 1500;
const STEP_TIMEOUT_MS = 6000; // above the camera's frame timeout, so that a silent camera is named
const EVALUATION_TIMEOUT_MS = 30_000; // for the first message and the last, which run the models
const CLOSE_CODE_TOO_LARGE = 1009;

/**
 * Send `firstMessage`, then the frames of `camera` until the attempt is complete or `signal` aborts.
 * Resolves to the session's state, or rejects with a CaptureError.
 */
export async function streamAttempt(camera, firstMessage, signal, { onStep, onSlowResponse, onComplete }) {
  const socket = new WebSocket(new URL("v1/capture/stream", SERVICE_URL).href.replace(/^http/, "ws"));
  signal.addEventListener("abort", () => socket.close());
  const readMessage = createMessageReader(socket);
  const opened = new Promise((resolve, reject) => {
    socket.onopen = resolve;
    socket.onerror = () => reject(new CaptureError("no_websocket"));
  });
  await withTimeout(CONNECT_TIMEOUT_MS, "no_websocket", opened);
  socket.send(JSON.stringify({ version: PROTOCOL_VERSION, ...firstMessage }));
  let framesInFlight = 0;
  let isComplete = false;
  const needsFrames = () => !isComplete && socket.readyState === WebSocket.OPEN;

  async function sendFrames() {
    let nextSendTime = 0;
    while (needsFrames()) {
      // A frame that cannot be sent now is dropped, since a queued one would be stale.
      await camera.waitForFrame();
      const now = performance.now();
      if (now < nextSendTime || framesInFlight >= MAX_FRAMES_IN_FLIGHT || !needsFrames()) continue;
      nextSendTime = Math.max(nextSendTime + FRAME_INTERVAL_MS, now + FRAME_INTERVAL_MS / 2);
      framesInFlight++;
      socket.send(camera.captureJpeg());
    }
  }

  async function readSteps() {
    while (!isComplete) {
      const slowTimer = setTimeout(onSlowResponse, SLOW_RESPONSE_MS);
      const message = await readMessage(STEP_TIMEOUT_MS).finally(() => clearTimeout(slowTimer));
      if (message.type === "end") return message;
      framesInFlight--;
      isComplete = !message.prompt && message.progress === 1;
      onStep(message);
    }
    onComplete();
    return readMessage(EVALUATION_TIMEOUT_MS);
  }

  const firstResponse = await readMessage(EVALUATION_TIMEOUT_MS);
  if (firstResponse.type === "end") return firstResponse;
  const finalState = readSteps();
  const onCameraError = (error) => (isComplete ? finalState : Promise.reject(error));
  return Promise.race([finalState, sendFrames().then(() => finalState, onCameraError)]);
}

/** Returns a function that reads the next message of `socket`, and rejects on an error, a close or a timeout. */
function createMessageReader(socket) {
  const messages = new ReadableStream({
    start(queue) {
      socket.onmessage = ({ data }) => queue.enqueue(JSON.parse(data));
      socket.onclose = ({ code }) => queue.enqueue({ type: "error", code: code === CLOSE_CODE_TOO_LARGE ? "too_large" : "dropped" });
    },
  }).getReader();
  return async (timeoutMs) => {
    const { value: message } = await withTimeout(timeoutMs, "no_answer", messages.read());
    if (message.type === "error") throw new CaptureError(message.code);
    return message;
  };
}
