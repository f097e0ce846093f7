"""Error rates on the selfies of held-out people: python benchmarks/liveness/selfies.py MANIFEST [MODEL...]

MANIFEST is the `selfies.csv` that `inputs.py` writes. A video goes through `verify`, against its own most
frontal frame, and a photo through `check`. The shipped models are evaluated, and then each MODEL directory.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from facevouch import Verifier
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.decision import decide
from facevouch.progress import track_progress


def get_group(sample: Sample) -> str:
    if sample.live:
        return f"{sample.source}, live"
    return f"{sample.source}, {'no bezel' if 'no_bezel' in sample.columns.get('shows', '') else 'attack'}"


def decide_sample(verifiers: list[Verifier], sample: Sample) -> list[str]:
    """Return each verifier's outcome for `sample`: `passed`, or the decision and its reasons."""
    is_video, shipped = sample.columns["kind"] == "video", verifiers[0]
    probe = shipped.probe(sample.path, shipped.liveness_card.input, detect_shots=is_video)
    track, template, outcomes = probe.track, None, []
    if is_video and track.faces:
        _, image = min(zip(track.faces, track.images, strict=True), key=lambda pair: pair[0].rotation_angle)
        template = shipped.extract_template(image)
    for verifier in verifiers:
        measurements = verifier.pipeline.measure_liveness(probe, verifier.policy)
        verdict = decide(measurements, verifier.policy)
        if is_video:
            verdict = verifier.verify_probe(probe, measurements, template)
        outcomes.append(
            "passed"
            if verdict.decision in ("live", "accept")
            else " ".join([verdict.decision, *verdict.reasons])
        )
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("models", type=Path, nargs="*")
    options = parser.parse_args()
    verifiers, samples = [Verifier(), *map(Verifier, options.models)], read_manifest(options.manifest)
    names = ["shipped", *map(str, options.models)]
    counts: dict[tuple[str, str], Counter] = defaultdict(Counter)
    for sample in track_progress(samples, "Checking", len(samples)):
        for name, outcome in zip(names, decide_sample(verifiers, sample), strict=True):
            counts[get_group(sample), name][outcome] += 1
        if baseline := sample.columns.get("minifasnet"):
            counts[get_group(sample), "MiniFASNet"]["passed" if float(baseline) >= 0.5 else "attack"] += 1
    for (group, name), outcomes in sorted(counts.items()):
        print(f"| {group} | {name} | {outcomes['passed']} of {outcomes.total()} | {dict(outcomes)} |")


if __name__ == "__main__":
    main()
