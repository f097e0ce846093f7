"""The liveness models' error rates: python benchmarks/liveness/errors.py MODEL MOTION MANIFEST...

MODEL and MOTION are directories that `facevouch train` wrote with folds by source. Every sample goes through
`check`, and every video through `verify`, with models not trained on its source. A manifest needs the
columns `source` and `framing`; `minifasnet` holds MiniFASNet's scores.
"""

import argparse
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from facevouch import Verifier, metrics
from facevouch.card import MOTION_DIRECTORY, ONNX_FILE, read_card, write_card
from facevouch.data.liveness.frames import open_sample
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.data.scenes.scene import Scene
from facevouch.decision import decide
from facevouch.evaluation.calibration import copy_model
from facevouch.evaluation.intervals import compute_proportion
from facevouch.evaluation.liveness.scores import factorise_cells, read_scores
from facevouch.export.onnx import export_model
from facevouch.media.writer import encode_video
from facevouch.progress import track_progress

RESULT_FILE = "results.json"
SKIN_TONES = {
    "darker": (0, 45),
    "middle": (45, 60),
    "lighter": (60, 101),
}  # CIE L* between the eyes and the nose


def get_held_out_model(run: Path, source: str) -> Path:
    """Return the directory of an exported model of `run` that was not trained on `source`."""
    directory = run / "run" / f"fold-{fold}" / "model" if (fold := read_folds(run).get(source)) else run
    if not (directory / ONNX_FILE).exists():
        export_model(directory)
    return directory


@cache
def read_folds(run: Path) -> dict[str, str]:
    dev = read_scores(run / "run" / "dev_scores.csv")
    return dict(zip(dev.require_column("source"), dev.require_column("fold"), strict=True))


@cache
def build_verifier(appearance: Path, motion: Path, final_motion: Path, directory: Path) -> Verifier:
    directory = directory / f"{appearance.parent.name}-{motion.parent.name}-{appearance.name}-{motion.name}"
    shutil.rmtree(directory, ignore_errors=True)
    copy_model(appearance, read_card(appearance), directory)
    copy_model(motion, read_card(motion), directory / MOTION_DIRECTORY)
    thresholds = read_card(final_motion).model_dump(
        include={"threshold", "flat_threshold", "local_threshold"}
    )
    write_card(directory / MOTION_DIRECTORY, read_card(motion).model_copy(update=thresholds))
    return Verifier(directory)


def evaluate_sample(verifier: Verifier, sample: Sample) -> dict[str, object]:
    """Return the verdicts for `sample`: unmodified, as one frame, through `verify`, and degraded if live."""
    with open_sample(sample) as source:
        is_file, seconds = not sample.path.is_dir(), source.seconds
        (middle,) = source.read([len(seconds) // 2], 1280)
    options = {} if is_file else {"seconds": seconds}
    probe = verifier.probe(
        sample.path, verifier.liveness_card.input, detect_shots=seconds[-1] > 0.9, **options
    )
    measurements = verifier.pipeline.measure_liveness(probe, verifier.policy)
    check, track = decide(measurements, verifier.policy), probe.track
    results = {
        "check": check.decision,
        "margin": None if check.counted_score is None else check.score - check.threshold,
        "reasons": check.reasons,
        "family": check.family,
        "family_scores": check.family_scores,
        "is_video": check.is_video,
    }
    if sample.attack_type.startswith("paper"):
        results["frame"] = verifier.check(middle).decision
    if check.is_video or sample.attack_type.startswith("paper"):
        frontal = min(
            zip(track.images, track.faces, strict=True), key=lambda pair: abs(pair[1].yaw), default=[middle]
        )[0]
        verdict = verifier.verify_probe(probe, measurements, verifier.extract_template(frontal))
        results |= {"verify": verdict.decision, "verify_reasons": verdict.reasons}
    if sample.live and track.faces and sample.columns["framing"] == "full":
        colour = Scene(track.images[0], track.faces[0]).estimate_skin_colour().astype(np.float32) / 255
        results["lightness"] = float(cv2.cvtColor(colour[None, None], cv2.COLOR_RGB2Lab)[0, 0, 0])
        if sample.columns["use"] == "train" and not track.reasons:
            results |= evaluate_degraded(verifier, sample, track.images, track.faces)
    return results


def evaluate_degraded(verifier: Verifier, sample: Sample, images: tuple, faces: tuple) -> dict[str, str]:
    """Return the decisions for degraded copies of the first and last frame, by appearance alone."""
    style, indices = sample_mask_style(np.random.default_rng(sample.row)), sorted({0, len(images) - 1})
    frames = [images[index] for index in indices]
    even_sized = [frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2] for frame in frames]
    inputs = {
        "masked": [apply_mask(images[index], faces[index].landmarks, style) for index in indices],
        "browser": encode_video(
            even_sized, codec="libvpx", container="webm", bit_rate=1_000_000, options={"deadline": "realtime"}
        ),
        "blurred": [cv2.GaussianBlur(frame, (0, 0), 5) for frame in frames],
    }
    return {name: verifier.check(media).decision for name, media in inputs.items()}


def print_report(samples: list[Sample], results: list[dict]) -> None:
    def get_column(name: str) -> np.ndarray:
        return np.array([result.get(name) for result in results])

    live, sources = np.array([sample.live for sample in samples]), [sample.source for sample in samples]
    attack_types = np.array([sample.attack_type for sample in samples])
    baseline_scores = np.array([float(sample.columns.get("minifasnet") or "nan") for sample in samples])
    passed, units = get_column("check") == "live", factorise_cells(sources)[1]

    def print_rate(name: str, events: np.ndarray, mask: np.ndarray) -> None:
        if proportion := compute_proportion(events, mask, units if len(set(units[mask])) > 4 else None):
            low, high = (100 * end for end in proportion["interval"])
            counts = "{count} of {of}".format_map(proportion)
            print(f"| {name} | {counts} | {100 * proportion['value']:.1f} ({low:.1f}-{high:.1f}) |")

    tight = np.array([sample.columns["framing"] == "tight" for sample in samples])
    vendor, nuaa = np.array(["shows" in sample.columns for sample in samples]), np.array(sources) == "nuaa"
    paper, is_3d_mask = np.char.startswith(attack_types, "paper"), np.char.startswith(attack_types, "mask")
    subsets = {
        "Whole frames": ~tight & ~vendor & ~nuaa,
        "Tight crops": tight,
        "NUAA": nuaa,
        "Vendors": vendor & ~is_3d_mask,
    }
    for name, subset in subsets.items():
        for model, accepted, scores in (
            ("", passed, get_column("margin").astype(float)),
            ("MiniFASNet, ", baseline_scores >= 0.5, baseline_scores),
        ):
            print_rate(f"{model}{name}: attacks accepted", accepted, subset & ~live)
            print_rate(f"{model}{name}: live rejected", ~accepted, subset & live)
            classes = (metrics.as_rejections(scores[subset & class_mask]) for class_mask in (live, ~live))
            print(f"| {model}{name}: EER | | {100 * metrics.eer(*classes):.1f} |")
        print_rate(f"{name}: live called an attack", get_column("check") == "attack", subset & live)
    print_rate("Whole-frame prints accepted", passed, subsets["Whole frames"] & (attack_types == "print"))
    print_rate("Paper masks accepted by check", passed, paper)
    print_rate("Paper masks accepted by MiniFASNet", baseline_scores >= 0.5, paper)
    print_rate("Paper masks accepted as one frame", get_column("frame") == "live", paper)
    print_rate("Paper masks named as such", get_column("family") == "paper_mask", paper)
    print_rate("Paper masks accepted by verify", get_column("verify") == "accept", paper)
    print_rate("3D masks accepted by check", passed, is_3d_mask)
    print_rate(
        "Live videos not accepted by verify", get_column("verify") != "accept", live & get_column("is_video")
    )
    print_rate(
        "Attack videos accepted by verify", get_column("verify") == "accept", ~live & get_column("is_video")
    )
    for name in ("masked", "browser", "blurred"):
        has_result = np.not_equal(get_column(name), None)
        print_rate(f"Live, {name}: rejected", get_column(name) != "live", has_result)
        print_rate(f"Live, {name}: called an attack", get_column(name) == "attack", has_result)
    lightness = get_column("lightness").astype(float)
    for name, (lower, upper) in SKIN_TONES.items():
        print_rate(f"Live rejected, {name} skin", ~passed, ~nuaa & (lightness >= lower) & (lightness < upper))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("motion", type=Path)
    parser.add_argument("manifests", type=Path, nargs="+")
    options = parser.parse_args()
    samples = [sample for manifest in options.manifests for sample in read_manifest(manifest)]
    cache_directory = options.model / "run" / "benchmark"
    if not (cache_directory / RESULT_FILE).exists():
        pairs = [
            (
                get_held_out_model(options.model, sample.source),
                get_held_out_model(options.motion, sample.source),
            )
            for sample in samples
        ]
        verifiers = [build_verifier(*pair, options.motion, cache_directory) for pair in pairs]
        with ThreadPoolExecutor(2) as pool:
            results = list(
                track_progress(pool.map(evaluate_sample, verifiers, samples), "Checking", len(samples))
            )
        (cache_directory / RESULT_FILE).write_text(json.dumps(results))
    print_report(samples, json.loads((cache_directory / RESULT_FILE).read_text()))


if __name__ == "__main__":
    main()
