// One input's card in the list of results.

import { catalogue } from "../../component/config.js";

const TITLES = { waiting: "Waiting", checking: "Checking…", error: "Not checked", unfinished: "Not finished", live: "Live", attack: "Attack", accept: "Accept", reject: "Reject", retry: "Retry" };
const RULE_LABELS = {
  acquisition: "Face acquisition",
  appearance: "Appearance",
  image_quality: "Image quality",
  static_video: "Change between frames",
  close_up: "Appearance of a close-up",
  flat_motion: "Motion (flat object)",
  video_length: "Video length",
  continuity: "Video continuity",
  motion: "Motion",
  match_acquisition: "Face acquisition for matching",
  match: "Match",
  runner_up: "Lead over the runner-up",
  identity_consistency: "Same person throughout",
};

export class Card {
  #element = document.querySelector("template").content.firstElementChild.cloneNode(true);
  #getElement = (selector) => this.#element.querySelector(selector);

  constructor(input) {
    this.#getElement(".input").textContent = input;
    this.show("waiting");
    document.querySelector("#results").prepend(this.#element);
  }

  show(state, text = "", onRetry = null) {
    this.#element.dataset.state = state;
    this.#getElement("h2").textContent = TITLES[state];
    this.#getElement(".text").textContent = text;
    Object.assign(this.#getElement("button"), { hidden: !onRetry, onclick: onRetry });
    this.#element.scrollIntoView({ block: "nearest" });
  }

  /** Show the JSON result of a check or a verification. A session's result has no `details`. */
  showVerdict({ decision, reasons, rules, decided_by: decidingRule, details, model, liveness, match }) {
    const advice = details?.guidance.map(({ advice }) => advice) ?? reasons.map((reason) => catalogue.en.reasons[reason] ?? `Reason: ${reason}`);
    const otherScoredRules = rules.filter(({ rule, score }) => score !== null && rule !== decidingRule.rule);
    // The frame scores are the appearance model's, so they are drawn against the strictest threshold applied to it.
    const appearance = rules.findLast(({ rule }) => rule === "appearance" || rule === "close_up");
    if (details && appearance) this.#drawFrames(details, appearance.threshold);
    const modelLine = match ? `Models: ${liveness.model}, ${match.model}.` : `Model: ${model}.`;
    const lines = [`Decided by: ${formatRule(decidingRule)}`, ...otherScoredRules.map(formatRule), ...advice, modelLine];
    this.show(decision, lines.join("\n"));
  }

  #drawFrames({ seconds, frame_scores: scores }, threshold) {
    const table = this.#getElement("table");
    table.style.setProperty("--threshold", `${100 * threshold}%`);
    table.hidden = !scores.length;
    scores.forEach((score, index) => {
      const row = table.tBodies[0].insertRow();
      row.insertCell().textContent = `${seconds[index].toFixed(2)} s`;
      const bar = row.insertCell();
      bar.className = score >= threshold ? "bar passed" : "bar";
      bar.style.setProperty("--score", `${100 * score}%`);
      row.insertCell().textContent = score.toFixed(3);
    });
  }
}

function formatRule({ rule, passed, score, threshold }) {
  const outcome = `${RULE_LABELS[rule]} ${passed ? "passed" : "failed"}`;
  return score === null ? `${outcome}.` : `${outcome}: score ${score.toFixed(3)}, threshold ${threshold.toFixed(3)}.`;
}
