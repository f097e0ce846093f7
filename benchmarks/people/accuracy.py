"""Print the false positive and true positive identification rates (FPIR and TPIR) of a search.

    python benchmarks/people/accuracy.py FACES CACHE

FACES is as for benchmarks/recognition/training_set.py, and CACHE is a directory for embeddings.
"""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from faces import Faces, embed_photos, list_lfw_photos, load_or_compute
from sklearn.cluster import KMeans

from facevouch import Verifier
from facevouch.recognition.gallery import Gallery, select_best_candidate
from facevouch.recognition.matcher import Matcher

TRIAL_COUNT = 10  # random galleries
CLUSTER_COUNT = 12
MAX_NON_MATED_COUNT = 1000  # photos per trial


class Trial:
    """A gallery of the first photos of `gallery_size` random people, searched as `People` does."""

    def __init__(self, matcher: Matcher, references: Faces, gallery_size: int, seed: int) -> None:
        self.matcher, self.gallery, self.rng = matcher, Gallery(matcher), np.random.default_rng(seed)
        _, first_indices = np.unique(references.people, return_index=True)
        self.references = references.select_rows(self.rng.choice(first_indices, gallery_size, replace=False))
        self.gallery.extend(range(gallery_size), self._to_templates(self.references))

    def search_non_mated(self, probes: Faces) -> list[tuple[str, bool]]:
        """Return the name of each sampled non-mated face of `probes`, and whether its search has a match."""
        rows = np.flatnonzero(~np.isin(probes.people, self.references.people))
        probes = probes.select_rows(self.rng.permutation(rows)[:MAX_NON_MATED_COUNT])
        nearest = map(self.gallery.find_nearest, self._to_templates(probes))
        return list(
            zip(
                probes.people,
                (any(candidate.is_match for candidate in neighbours) for neighbours in nearest),
                strict=True,
            )
        )

    def search_mated(self, probes: Faces) -> list[str]:
        """Return the identification result of each mated face of `probes`."""
        probes = probes.select_rows(
            np.isin(probes.people, self.references.people) & ~np.isin(probes.photos, self.references.photos)
        )
        results = []
        for name, template in zip(probes.people, self._to_templates(probes), strict=True):
            candidate, is_ambiguous = select_best_candidate(self.gallery.find_nearest(template))
            if not candidate.is_match:
                results.append("no_match")
            elif is_ambiguous:
                results.append("too_alike")
            else:
                results.append(
                    "correct" if self.references.people[candidate.key] == name else "misidentified"
                )
        return results

    def _to_templates(self, faces: Faces) -> list:
        return list(map(self.matcher.create_template, faces.vectors, faces.masked.tolist()))


def print_row(label: str, trials: list[Trial], probes: Faces) -> list[tuple[str, bool]]:
    """Print the table row `label` for `probes` over `trials`, and return the non-mated results."""
    non_mated = [result for trial in trials for result in trial.search_non_mated(probes)]
    mated = Counter(result for trial in trials for result in trial.search_mated(probes))
    cells = [
        label,
        len(trials[0].gallery),
        len(non_mated),
        f"{np.mean([has_match for _, has_match in non_mated]):.2%}",
    ]
    if total := mated.total():
        cells += [
            total,
            *(f"{mated[result] / total:.2%}" for result in ("correct", "too_alike", "misidentified")),
        ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return non_mated


def print_worst_cluster(faces: Faces, non_mated: list[tuple[str, bool]]) -> None:
    """Print the highest FPIR of the `non_mated` results among k-means clusters of `faces`."""
    names, first_indices = np.unique(faces.people, return_index=True)
    labels = KMeans(CLUSTER_COUNT, n_init=3, random_state=0).fit_predict(faces.vectors[first_indices])
    people, has_match = map(np.array, zip(*non_mated, strict=True))
    cluster = labels[np.searchsorted(names, people)]
    rate, worst = max((has_match[cluster == label].mean(), label) for label in range(CLUSTER_COUNT))
    is_in_worst = cluster == worst
    print(
        f"The worst of {CLUSTER_COUNT} clusters has {(labels == worst).sum()} people, and {rate:.2%} of its "
        f"{is_in_worst.sum()} searches return a match, "
        f"for {len(set(people[has_match & is_in_worst]))} people."
    )


def main(data_directory: Path, cache_directory: Path) -> None:
    """Evaluate on LFW and MFR2 in `data_directory`, caching embeddings in `cache_directory`."""
    verifier = Verifier()

    def load_faces(name: str, photos: list[Path], is_masked: bool = False) -> Faces:
        faces = load_or_compute(
            cache_directory, name, verifier, partial(embed_photos, verifier, photos, is_masked)
        )
        print(f"{name}: {len(faces.people)} photos, {len(faces.refused)} more failed to enroll")
        return faces

    def create_trials(references: Faces, gallery_size: int) -> list[Trial]:
        return [Trial(verifier.embedder, references, gallery_size, seed) for seed in range(TRIAL_COUNT)]

    unmasked, synthetic_masked = (
        load_faces("lfw-bare", list_lfw_photos(data_directory)),
        load_faces("lfw-masked", list_lfw_photos(data_directory, 2), True),
    )
    mfr2 = load_faces("mfr2", sorted(data_directory.glob("mfr2/*/*.png")))
    print(
        "| Faces | Enrolled | Non-mated searches | FPIR | Mated searches | TPIR | too_alike | Misidentified |"
    )
    for gallery_size in (10, 100):
        print_row("Unmasked", create_trials(unmasked, gallery_size), unmasked)
    print_worst_cluster(unmasked, print_row("Unmasked", create_trials(unmasked, 1000), unmasked))
    print_row("Synthetic mask", create_trials(unmasked, 1000), synthetic_masked)
    print_row("Synthetic mask, also when enrolled", create_trials(synthetic_masked, 1000), synthetic_masked)

    labels = (line.split(", ") for line in (data_directory / "mfr2/mfr2_labels.txt").read_text().splitlines())
    has_mask = np.isin(
        mfr2.photos, [f"{name}_{int(number):04}.png" for name, number, kind in labels if kind != "no-mask"]
    )
    is_in_mfr2 = np.isin(np.char.replace(unmasked.people, "_", ""), mfr2.people)  # a few are in both sets
    mixed_trials = []
    for seed in range(TRIAL_COUNT):
        enrolled_names = np.random.default_rng(seed).permutation(np.unique(mfr2.people[~has_mask]))[::2]
        mfr2_references = mfr2.select_rows(~has_mask & np.isin(mfr2.people, enrolled_names))
        lfw_references = Trial(
            verifier.embedder, unmasked.select_rows(~is_in_mfr2), 1000 - len(enrolled_names), seed
        ).references
        mixed_trials.append(
            Trial(
                verifier.embedder,
                Faces(*map(np.concatenate, zip(mfr2_references, lfw_references, strict=True))),
                1000,
                seed,
            )
        )
    print_row("Real mask", mixed_trials, mfr2.select_rows(has_mask))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
