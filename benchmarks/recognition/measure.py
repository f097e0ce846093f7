"""Print a row of metrics for each recognition model: accuracy, and where its attention lies on real masks.

    python benchmarks/recognition/measure.py FACES MODEL...

FACES is the `dev-faces` of training_set.py. Faces are located once, so that every model sees the same crops.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from facevouch import Verifier
from facevouch.data.recognition.pairs import Pairs, read_pairs
from facevouch.evaluation.recognition.matching import score_pairs
from facevouch.evaluation.recognition.summary import summarise_pairs
from facevouch.faces.finder import FaceFinder
from facevouch.recognition.crops import CROP_SIZE, FIVE_POINTS, align, select_central_face
from facevouch.recognition.embedder import Embedder, Embeddings


class Benchmark:
    def __init__(self, pairs: Pairs, finder: FaceFinder) -> None:
        images = (cv2.imread(str(photo), cv2.IMREAD_COLOR_RGB) for photo in pairs.photos)
        faces = ((image, select_central_face(image, finder.find_faces(image))) for image in images)
        crops = {index: align(image, face.five_points) for index, (image, face) in enumerate(faces) if face}
        self.pairs, self.detected, self.crops = pairs, list(crops), np.stack(list(crops.values()))

    def format_accuracy(self, embedder: Embedder, embeddings: Embeddings) -> str:
        """Format it at the best threshold, with its 95% interval. A pair with no usable face is wrong."""
        vectors = np.full((len(self.pairs.photos), embeddings.vectors.shape[1]), np.nan, np.float32)
        vectors[self.detected] = np.where(embeddings.usable[:, None], embeddings.vectors, np.nan)
        scores = score_pairs(embedder.normalise(vectors), self.pairs.indices)
        summary = summarise_pairs(self.pairs, scores, np.zeros(len(vectors), bool), (0, 0, 0))
        metric = summary["figures"]["best_threshold_accuracy"]
        return "{:.1%} ({:.1%}-{:.1%})".format(metric["value"], *metric["interval"])


def format_attention(embeddings: Embeddings, masked: np.ndarray) -> list[str]:
    """On masked faces, the mean `A_um` and `A_m` at the eyes and mouth, and the mask classifier's hits."""
    if embeddings.attention is None:
        return ["", "", ""]
    x, y = (FIVE_POINTS * 7 / CROP_SIZE).astype(int).T
    attention = embeddings.attention[masked][..., y, x].mean(axis=0)  # (region, point)
    regions = [f"{region[:2].mean():.2f} / {region[3:].mean():.2f}" for region in attention[:2]]
    return [*regions, f"{(embeddings.masked == masked).sum()} of {len(masked)}"]


def measure_models(faces: Path, *models: Path) -> None:
    finder = Verifier().finder
    lfw = Benchmark(read_pairs(faces / "lfw/protocol/pairsDevTest.txt", "lfw", faces / "lfw/images"), finder)
    mfr2 = Benchmark(read_pairs(faces / "mfr2/pairs.txt", "mfr2"), finder)
    print("| Model | LFW DevTest | MFR2 | A_um eyes / mouth | A_m eyes / mouth | Mask use right |")
    for embedder in map(Embedder.open, models):
        bare, masked = embedder.embed_crops(lfw.crops), embedder.embed_crops(mfr2.crops)
        attention = format_attention(masked, mfr2.pairs.masked[mfr2.detected])
        print(
            "|",
            " | ".join(
                [
                    embedder.card.name,
                    lfw.format_accuracy(embedder, bare),
                    mfr2.format_accuracy(embedder, masked),
                    *attention,
                ]
            ),
            "|",
        )


if __name__ == "__main__":
    measure_models(*map(Path, sys.argv[1:]))
