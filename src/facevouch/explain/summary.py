"""A verdict in plain words: one sentence on its cause, and each score against its threshold."""

from typing import NamedTuple

from facevouch.decision import Check, Rule, RuleResult, Verification

_SUMMARY_PREFIXES = {"attack": "Not live", "reject": "Rejected", "retry": "Try again"}


class ScoreCard(NamedTuple):
    """One score as the page shows it."""

    question: str
    score: str
    answer: str
    passed: bool | None  # None: it was not scored


def summarise_verdict(verdict: Check | Verification) -> str:
    """Return one sentence with the decision of `verdict` and the reasons that caused it."""
    if verdict.decision == "accept":
        return "Accepted: this is a live person, whose face matches the reference."
    if verdict.decision == "live":
        return "Live: this looks like a person in front of the camera."
    if isinstance(verdict, Check) or verdict.decision == "retry":
        reasons = [verdict.reasons[0]]
    else:  # a rejection may come with reasons for a retry, which did not cause it
        reasons = [result.reasons[0] for result in (verdict.liveness, verdict.match) if result.failed]
        reasons = reasons or [verdict.match.reasons[0]]
    causes = [reason.advice.partition(". ")[0].removesuffix(".") for reason in reasons]
    clauses = ", and ".join(cause[0].lower() + cause[1:] for cause in causes)
    return f"{_SUMMARY_PREFIXES[verdict.decision]}: {clauses}."


def build_score_cards(verdict: Check | Verification) -> list[ScoreCard]:
    """Return a card for each model's score in `verdict`, with the threshold that was applied to it."""
    results = {result.rule: result for result in verdict.rules}
    cards = []
    if isinstance(verdict, Verification):
        cards.append(_build_card("Is it the same person?", results.get(Rule.MATCH)))
    cards.append(_build_card("Does it look live?", results.get(Rule.CLOSE_UP, results.get(Rule.APPEARANCE))))
    if flat_motion := results.get(Rule.FLAT_MOTION):
        if flat_motion.passed and Rule.MOTION in results:
            cards.append(_build_card("Does it move as a living face?", results[Rule.MOTION]))
        else:
            cards.append(_build_card("Does it move more than a flat picture?", flat_motion))
    return cards


def _build_card(question: str, result: RuleResult | None) -> ScoreCard:
    if result is None or result.score is None or result.threshold is None:
        return ScoreCard(question, "Not scored", "The reason is below.", None)
    score, threshold = result.score, result.threshold
    # At least three decimals, and enough for a score just below the threshold to differ from it.
    decimals = next((count for count in range(3, 17) if round(score, count) != round(threshold, count)), 3)
    subject = "a close-up" if result.rule == Rule.CLOSE_UP else "it"
    answer = f"{'Yes' if result.passed else 'No'}: {subject} takes {threshold:z.{decimals}f} or more."
    return ScoreCard(question, f"{score:z.{decimals}f}", answer, result.passed)
