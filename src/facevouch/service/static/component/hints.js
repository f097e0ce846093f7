// Guidance changes from frame to frame. This selects one hint and holds it long enough to be read or heard.

const WINDOW_MS = 1000;
const MIN_STEP_COUNT = 3;
const HOLD_MS = 2000;

export class HintDebouncer {
  #recentSteps = [];
  #displayedReason = null;
  #heldUntilMs = 0;
  #holdMs;

  /** `holdMs` is the minimum time for which a reason is displayed. */
  constructor(holdMs = HOLD_MS) {
    this.#holdMs = holdMs;
  }

  /** The reason to display, or null, given a step's first `reason` (or null) at the time `nowMs`. */
  update(reason, nowMs) {
    const steps = this.#recentSteps;
    steps.push({ reason, nowMs });
    while (steps.length > MIN_STEP_COUNT && steps[0].nowMs < nowMs - WINDOW_MS) steps.shift();
    const countSteps = (code) => steps.filter((step) => step.reason === code).length;
    // Hysteresis, so that two alternating reasons do not make the hint flicker.
    const isDominant = countSteps(reason) >= MIN_STEP_COUNT && countSteps(reason) > 2 * countSteps(this.#displayedReason);
    if (isDominant && nowMs >= this.#heldUntilMs) {
      this.#displayedReason = reason;
      this.#heldUntilMs = nowMs + this.#holdMs;
    }
    return this.#displayedReason;
  }
}
