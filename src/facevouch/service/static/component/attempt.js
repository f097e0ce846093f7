// One attempt, from the camera permission request to the service's response.

import { CaptureError } from "./errors.js";
import { HintDebouncer } from "./hints.js";
import { getReasons } from "./session.js";
import { streamAttempt } from "./stream.js";

const MOTION_REQUEST = "blink_or_speak"; // guidance that is displayed as the prompt
const FIT_BY_REASON = { no_face: "absent", face_lost: "absent", face_too_small: "far", face_too_close: "near", hold_still: "good" };
const FIT_HOLD_MS = 400;

/**
 * Run an attempt with `camera` in `view` until it ends or `controller` is aborted, and pass each step to `onStep`.
 *
 * Resolves to the session's state, or rejects with a CaptureError. The error's `wasStreaming` is true if the
 * service may have recorded the attempt, and its `reason` is the code of the hint that was displayed.
 */
export async function runAttempt({ camera, view, token, mirrored, onStep }, controller) {
  const { signal } = controller; // aborted however the attempt ends, which releases its resources
  const aborted = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
  const raceWithAbort = (promise) => Promise.race([aborted, promise]);
  const abortWith = (code) => controller.abort(new CaptureError(code));
  const fitDebouncer = new HintDebouncer(FIT_HOLD_MS);
  let hintDebouncer = new HintDebouncer();
  let [wasStreaming, isComplete] = [false, false];
  let [prompt, reason] = [null, null];

  function showStep(message) {
    if (signal.aborted) return;
    const guidance = getReasons(message);
    const step = { prompt: message.prompt, guidance, progress: message.progress, completedMoves: message.completed_moves, totalMoves: message.total_moves };
    if (step.prompt !== prompt) {
      prompt = step.prompt;
      hintDebouncer = new HintDebouncer(); // the previous prompt's hint may contradict this prompt
      navigator.vibrate?.(40); // a user who has turned their head cannot see the screen
    }
    const firstReason = guidance.find((code) => code in view.messages.reasons) ?? null;
    const fit = fitDebouncer.update(firstReason ? (FIT_BY_REASON[firstReason] ?? "poor") : "good", performance.now());
    reason = hintDebouncer.update(firstReason, performance.now());
    view.showStep({ ...step, prompt: guidance.includes(MOTION_REQUEST) ? "blink" : prompt, reason, fit });
    onStep(step);
  }

  function onSlowResponse() {
    if (!signal.aborted) view.showStall();
  }

  function onComplete() {
    isComplete = true;
    camera.close();
    if (!signal.aborted) view.showScreen("checking");
  }

  // Browsers deliver no frames to a hidden page, and its prompts would not be seen.
  function onVisibilityChange() {
    if (document.hidden && !isComplete) abortWith("hidden");
  }

  function playPreview() {
    view.showCamera({ mirrored, onStop: () => abortWith("stopped") });
    return camera.playPreview();
  }

  const playPreviewOnTap = () => new Promise((resolve) => view.showScreen("tap", { label: "start", action: () => resolve(playPreview()) }));

  try {
    view.showScreen("asking");
    await raceWithAbort(camera.open(controller));
    document.addEventListener("visibilitychange", onVisibilityChange, { signal });
    addEventListener("offline", () => abortWith("offline"), { signal }); // the socket would stay open until its timeout
    if (!(await raceWithAbort(playPreview())) && !(await raceWithAbort(playPreviewOnTap()))) throw new CaptureError("camera_failed");
    holdWakeLock(aborted);
    await raceWithAbort(camera.waitForFrame());
    wasStreaming = true;
    return await raceWithAbort(streamAttempt(camera, { token, mirrored }, signal, { onStep: showStep, onSlowResponse, onComplete }));
  } catch (error) {
    if (!(error instanceof CaptureError)) reportError(error);
    throw Object.assign(error instanceof CaptureError ? error : new CaptureError("failed"), { wasStreaming, reason });
  } finally {
    controller.abort();
  }
}

function holdWakeLock(aborted) {
  const ignoreDenial = () => {}; // as on a low battery; the attempt does not need the lock
  navigator.wakeLock?.request("screen").then((lock) => aborted.catch(() => lock.release()), ignoreDenial);
}
