"""Print a recogniser's error rates at its own thresholds, over all pairs within each test source.

    python benchmarks/recognition/false_matches.py FACE_CACHE MODEL [EARLIER...]

FACE_CACHE is the `run/faces` of a run on the manifest that training_set.py writes. A face of insufficient
quality matches nobody. Each EARLIER is a model whose templates MODEL maps.
"""

import sys
from pathlib import Path

import numpy as np

from facevouch.data.recognition.crops import FaceCache
from facevouch.evaluation.recognition.clusters import find_worst_cluster
from facevouch.evaluation.recognition.trials import embed_trial_faces, score_trials
from facevouch.recognition.embedder import Embedder, Embeddings

SOURCES = ("lfw", "mfr2", "comask20", "fapa", "ravikumar", "trainingdata_selfies", "nuaa")
MAX_LFW_PHOTOS = 4  # of one person, so that a few much-photographed people do not make most of the pairs
SYNTHETIC_MASK_PHOTO_COUNT = 600
GALLERY_SIZE = 100


def print_row(label: str, mated: np.ndarray, non_mated: np.ndarray) -> None:
    """`mated` and `non_mated` say whether each pair matched."""
    mated_cell = f"{mated.mean():.1%}" if len(mated) else ""
    print(
        f"| {label} | {len(non_mated):,} | {non_mated.mean():.3%} | {len(mated):,} | {mated_cell} |",
        flush=True,
    )


def select_test_faces(cache: FaceCache, source: str) -> np.ndarray:
    people = np.flatnonzero((cache.sources == source) & (cache.splits == "test"))
    limit = MAX_LFW_PHOTOS if source == "lfw" else None
    return np.concatenate([np.flatnonzero(cache.identities == person)[:limit] for person in people])


def match_pairs(
    embedder: Embedder, references: Embeddings, maker: Embedder, probes: Embeddings
) -> np.ndarray:
    """Return (N, N) bool: whether `embedder` matches `maker`'s templates of `references` with `probes`."""
    scores = embedder.score_templates(maker.list_templates(references), embedder.list_templates(probes))
    thresholds = embedder.get_thresholds(references.masked, probes.masked)
    return (scores >= thresholds) & np.outer(references.usable, probes.usable)


def measure_source(cache: FaceCache, source: str, embedders: list[Embedder]) -> None:
    indices = select_test_faces(cache, source)
    crops, people = np.stack([cache.read_face(index)[0] for index in indices]), cache.identities[indices]
    embeddings = [embedder.embed_crops(crops) for embedder in embedders]
    is_mated, is_counted = people[:, None] == people, np.tri(len(people), k=-1, dtype=bool)
    mask_counts = np.add.outer(embeddings[0].masked, embeddings[0].masked, dtype=int)
    print(f"{source}: {len(set(people))} people, {embeddings[0].usable.sum()} of {len(crops)} faces usable")
    for maker, references in zip(embedders, embeddings, strict=True):
        suffix = "" if maker is embedders[0] else f", template of {maker.card.name}"
        matched = match_pairs(embedders[0], references, maker, embeddings[0])
        for mask_count in range(3) if source in ("mfr2", "comask20") else [None]:
            rows = is_counted if mask_count is None else is_counted & (mask_counts == mask_count)
            label = source if mask_count is None else f"{source}, {mask_count} masked"
            print_row(label + suffix, matched[rows & is_mated], matched[rows & ~is_mated])
        if source == "lfw":
            print(find_worst_cluster(embeddings[0].vectors, people, matched))
    print_search_rate(embedders[0], embeddings[0], people)


def print_search_rate(embedder: Embedder, embeddings: Embeddings, people: np.ndarray) -> None:
    """Print the FPIR among `GALLERY_SIZE` people, if each were as likely to match as those of this source."""
    is_bare = embeddings.usable & ~embeddings.masked
    vectors, people = embeddings.vectors[is_bare], people[is_bare]
    matched = embedder.score_vectors(vectors, vectors) >= embedder.get_search_threshold(0, GALLERY_SIZE)
    matched = matched[people[:, None] < people]
    rate = 1 - (1 - matched.mean()) ** GALLERY_SIZE
    print(f"{matched.sum()} of {len(matched):,} bare non-mated pairs match in a search: FPIR {rate:.2%}")


def measure_synthetic_masks(cache: FaceCache, embedder: Embedder) -> None:
    faces = embed_trial_faces(embedder, cache, select_test_faces(cache, "lfw")[:SYNTHETIC_MASK_PHOTO_COUNT])
    trials = score_trials(embedder, faces)
    for mask_count in (1, 2):
        matched = (scores >= embedder.get_threshold(mask_count) for scores in trials[mask_count])
        print_row(f"lfw, {mask_count} synthetic", *matched)


if __name__ == "__main__":
    face_cache, models = FaceCache(Path(sys.argv[1])), [Embedder.open(Path(path)) for path in sys.argv[2:]]
    print("| Source | Non-mated pairs | Matched | Mated pairs | Matched |")
    for name in SOURCES:
        measure_source(face_cache, name, models)
    measure_synthetic_masks(face_cache, models[0])
