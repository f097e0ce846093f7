"""Effect of int8 quantisation: python benchmarks/precision.py MANIFEST [--liveness DIR] [--crops DIR]

Scores every labelled sample that `check` would score, in fp32 and as `check` does, and compares the two.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from facevouch.card import DEFAULT_LIVENESS, LivenessCard, read_typed_card
from facevouch.data.liveness.crops import cache_crops
from facevouch.data.liveness.manifest import read_manifest
from facevouch.liveness.appearance import AppearanceScorer
from facevouch.metrics import eer
from facevouch.progress import track_progress
from facevouch.runtime.onnx import open_runner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--liveness", type=Path, default=DEFAULT_LIVENESS)
    parser.add_argument("--crops", type=Path, default=Path("runs/crops"), help="where face crops are cached")
    options = parser.parse_args()
    card = read_typed_card(LivenessCard, options.liveness)
    scorers = [
        AppearanceScorer(card, open_runner(options.liveness, card, exact=exact)) for exact in (True, False)
    ]
    cached = cache_crops(read_manifest(options.manifest), options.crops, card.input)
    rows, labels = [], []
    for crop in track_progress(cached, "Scoring", len(cached)):
        if clips := crop.load_clips(card.input):
            rows.append([scorer.score(clips).score for scorer in scorers])
            labels.append(crop.sample.live)
    (fp32_scores, int8_scores), live = np.transpose(rows), np.array(labels, dtype=bool)
    metrics = {
        "samples": len(live),
        "decisions_changed": int(((fp32_scores >= card.threshold) != (int8_scores >= card.threshold)).sum()),
        "mean_score_change": np.abs(fp32_scores - int8_scores).mean(),
        "largest_score_change": np.abs(fp32_scores - int8_scores).max(),
        "eer_fp32": eer(fp32_scores[live], fp32_scores[~live]),
        "eer_int8": eer(int8_scores[live], int8_scores[~live]),
    }
    print(json.dumps(metrics))


if __name__ == "__main__":
    main()
