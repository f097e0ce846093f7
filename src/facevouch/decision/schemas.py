"""The JSON form of results, for `to_dict()`, `--json` and the service's OpenAPI description."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field

from facevouch.reasons import Reason


class RuleRecord(TypedDict):
    rule: Annotated[str, Field(description="The rule's name, such as appearance, close_up or motion.")]
    passed: bool
    score: Annotated[float | None, Field(description="Null for a rule that compares no score.")]
    threshold: float | None


class RulesRecord(TypedDict):
    # Session results that were stored by 0.3.0 have neither key.
    decided_by: NotRequired[RuleRecord | None]
    rules: NotRequired[list[RuleRecord]]


class ScoreRecord(TypedDict):
    score: Annotated[float | None, Field(description="Null when nothing could be scored.")]
    threshold: float
    model: str


class MatchRecord(ScoreRecord):
    masked: bool


class LivenessRecord(ScoreRecord):
    family: Annotated[str | None, Field(description="The detected attack type, such as paper_mask.")]


class CheckRecord(LivenessRecord, RulesRecord):
    input: str | None
    decision: Literal["live", "attack", "retry"]
    reasons: list[Reason]


class ComparisonRecord(MatchRecord, RulesRecord):
    input: tuple[str | None, str | None]
    decision: Literal["match", "mismatch", "retry"]
    reasons: list[Reason]
    input_reasons: Annotated[list[list[Reason]], Field(description="The failure reasons of each input.")]


class VerificationRecord(RulesRecord):
    input: str | None
    decision: Literal["accept", "reject", "retry"]
    reasons: list[Reason]
    liveness: LivenessRecord
    match: MatchRecord


class IdentificationRecord(VerificationRecord):
    person: Annotated[str | None, Field(description="Null unless the decision is `accept`.")]
