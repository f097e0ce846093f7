"""Running the pipeline of `check` and `verify` on labelled samples, with cached results."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.probing import probe_sample
from facevouch.decision import LivenessMeasurements
from facevouch.errors import DataError, MediaError, TemplateError
from facevouch.evaluation.liveness.measured_samples import MeasuredSamples
from facevouch.evaluation.liveness.scores import ScoreTable
from facevouch.evaluation.result_cache import CachedResult, compute_model_fingerprint, map_with_cache
from facevouch.files import compute_fingerprint
from facevouch.liveness.appearance import AppearanceOutput
from facevouch.verifier import Verifier

log = logging.getLogger(__name__)

# Converts all fields except the arrays. The union is needed because a bare dataclass takes no `config`.
_ADAPTER: TypeAdapter = TypeAdapter(
    LivenessMeasurements | None, config=ConfigDict(arbitrary_types_allowed=True)
)


def measure_samples(
    verifier: Verifier,
    samples: Sequence[Sample],
    directory: Path = Path(),
    *,
    cache_directory: Path | None = None,
    verify: bool = False,
    worker_count: int | None = None,
) -> MeasuredSamples:
    """Measure each of `samples` once, so that any threshold can be applied afterwards.

    Args:
        verifier: Provides the models and the policy.
        samples: Labelled samples. An unreadable one is logged, and counts as a failure to acquire.
        directory: What the paths in the result are relative to.
        cache_directory: Stores the measurements, so that a second call skips unchanged samples.
        verify: Whether to add the column `verify`, with the decision for each sample that has a reference.
        worker_count: The number of threads; by default one for each core.
    """
    _ = verifier.models.appearance_scorer  # fail before any work if the model cannot be loaded
    model_keys = [compute_model_fingerprint(verifier.models.liveness_directory), verifier.device, verify]
    if verify and any(sample.reference for sample in samples):
        model_keys.append(compute_model_fingerprint(verifier.models.recognition_directory))

    def get_key(sample: Sample) -> str:
        return compute_fingerprint("measurements", *model_keys, *sample.inputs, sample.reference)

    measure = partial(_measure_sample, verifier, verify)
    results = list(map_with_cache(measure, get_key, samples, cache_directory, worker_count, "Scoring"))
    for result in results:
        if "error" in result.fields:
            log.warning("Counted as a failure to acquire: %s", result.fields["error"])
    samples = [
        replace(sample, columns=sample.columns | {"verify": result.fields.get("verify", "")})
        for sample, result in zip(samples, results, strict=True)
    ]
    table = ScoreTable.from_samples(samples, np.full(len(samples), np.nan), directory)
    return MeasuredSamples(table, list(map(_deserialise, results)), verifier.policy)


def _measure_sample(verifier: Verifier, verify: bool, sample: Sample) -> CachedResult:
    reference = sample.reference if verify else None
    try:
        probe = probe_sample(sample, verifier.liveness_card.input, verifier.finder)
    except (MediaError, DataError) as error:  # DataError is from the sample's landmark file
        return CachedResult({"error": error.message, "verify": "error" if reference else ""})
    measurements = verifier.pipeline.measure_liveness(probe)
    fields, vector = _serialise(measurements)
    if reference:
        try:
            template = verifier.extract_template(reference)
            fields["verify"] = verifier.verify_probe(probe, measurements, template).decision
        except (MediaError, TemplateError) as error:
            fields |= {"verify": "error", "error": f"{reference}: {error.message}"}
    return CachedResult(fields, vector)


def _serialise(measurements: LivenessMeasurements) -> CachedResult:
    """The features of all outputs are stored in the vector, and the rest as JSON."""
    outputs = list(measurements.appearance)
    if measurements.first_frame:
        outputs.append(measurements.first_frame)
    without_arrays = replace(measurements, input=None, first_frame=None, appearance=())
    fields = {
        "measurements": _ADAPTER.dump_python(without_arrays, mode="json"),
        "clip_count": len(measurements.appearance),
        "outputs": [(item.logits.tolist(), item.attack_logits.tolist(), item.timestamps) for item in outputs],
    }
    features = np.concatenate([item.features for item in outputs]) if outputs else np.empty(0)
    return CachedResult(fields, features)


def _deserialise(result: CachedResult) -> LivenessMeasurements | None:
    fields, vector = result
    measurements = _ADAPTER.validate_python(fields.get("measurements"))
    if measurements is None or not fields["outputs"]:
        return measurements
    row_ends = np.cumsum([len(logits) for logits, _, _ in fields["outputs"]])
    features = np.split(vector.reshape(row_ends[-1], -1), row_ends[:-1])
    outputs = [
        AppearanceOutput(np.array(logits), np.array(attack_logits), rows, tuple(timestamps))
        for (logits, attack_logits, timestamps), rows in zip(fields["outputs"], features, strict=True)
    ]
    clip_count = fields["clip_count"]
    first_frame = outputs[-1] if len(outputs) > clip_count else None
    return replace(measurements, appearance=tuple(outputs[:clip_count]), first_frame=first_frame)
