"""Selection of the manifest rows that training may use."""

from collections.abc import Sequence

from facevouch.data.liveness.manifest import Sample


def select_trainable(samples: Sequence[Sample]) -> list[Sample]:
    """Exclude the `samples` whose `use` is `evaluate`: their licence forbids training and calibration."""
    return [sample for sample in samples if sample.columns.get("use", "").casefold() != "evaluate"]


def get_resume_keys(samples: Sequence[Sample]) -> list[tuple[str, ...]]:
    """Return the fields of `samples` that must be unchanged for a training run to resume."""
    return [
        (str(sample.path), sample.label, sample.subject, sample.source, sample.split) for sample in samples
    ]


def select_for_pretraining(samples: Sequence[Sample]) -> list[Sample]:
    """Select the trainable `samples` outside the dev and test splits, which must stay unseen."""
    return [sample for sample in select_trainable(samples) if sample.split not in ("dev", "test")]
