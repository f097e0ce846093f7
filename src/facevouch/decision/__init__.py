"""From measurements and a policy to a result. Nothing here runs a model or does I/O."""

from facevouch.decision.measurements import (
    ConsistencyMeasurements,
    LivenessMeasurements,
    MatchMeasurements,
    VerificationMeasurements,
    is_video,
)
from facevouch.decision.policy import Policy
from facevouch.decision.results import (
    Check,
    Comparison,
    Identification,
    Motion,
    Rule,
    RuleResult,
    Score,
    TemplateUpgrade,
    Verdict,
    Verification,
)
from facevouch.decision.rules import decide, decide_match, select_outputs

__all__ = [
    "Check",
    "Comparison",
    "ConsistencyMeasurements",
    "Identification",
    "LivenessMeasurements",
    "MatchMeasurements",
    "Motion",
    "Policy",
    "Rule",
    "RuleResult",
    "Score",
    "TemplateUpgrade",
    "Verdict",
    "Verification",
    "VerificationMeasurements",
    "decide",
    "decide_match",
    "is_video",
    "select_outputs",
]
