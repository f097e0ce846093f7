"""Train, dev and test splits that have no subject and no file in common."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from facevouch.data.liveness.manifest import Sample
from facevouch.errors import DataError

DEV_FRACTION = 0.2


@dataclass(frozen=True, slots=True)
class Split:
    """The data of one run. The subsets must be disjoint and have both labels; only `test` may be empty."""

    name: str
    train: list[Sample]
    dev: list[Sample]
    test: list[Sample]

    def __post_init__(self) -> None:
        check_disjoint(train=self.train, dev=self.dev, test=self.test)
        for subset, samples in (("train", self.train), ("dev", self.dev), ("test", self.test)):
            missing = sorted({"live", "attack"} - {sample.label for sample in samples})
            if missing and (samples or subset != "test"):
                raise DataError(f"{self.name}: the {subset} data has no {' or '.join(missing)} sample.")


def check_disjoint(**subsets: Sequence[Sample]) -> None:
    """Raise `DataError` if a file or a subject is in two of the named `subsets`."""
    subset_by_key: dict[Path | str, str] = {}
    for name, samples in subsets.items():
        for sample in samples:
            if (other := subset_by_key.setdefault(sample.path.resolve(), name)) != name:
                raise DataError(f"{sample.path} is in both the {other} and the {name} data.", "List it once.")
            subject = sample.subject.casefold()
            if subject and (other := subset_by_key.setdefault(subject, name)) != name:
                raise DataError(
                    f"Subject {sample.subject!r} is in both the {other} and the {name} data ({sample.path}).",
                    "Keep each person in one split, and give different people different names.",
                )


def create_manifest_split(samples: Sequence[Sample], *, seed: int = 0) -> Split:
    """Split `samples` by their `split` column, where empty means train.

    If there is no dev split, subjects selected by `seed` are held out of train.
    """
    subsets: dict[str, list[Sample]] = {"train": [], "dev": [], "test": []}
    for sample in samples:
        if sample.split and sample.split not in subsets:
            raise DataError(
                f"Row {sample.row}: the split {sample.split!r} is unknown.", "Write train, dev or test."
            )
        subsets[sample.split or "train"].append(sample)
    if not subsets["dev"]:
        subsets["train"], subsets["dev"] = hold_out_subjects(subsets["train"], seed=seed)
    return Split("The manifest", **subsets)


def create_source_folds(
    samples: Sequence[Sample], fold_count: int | None = None, *, seed: int = 0
) -> list[Split]:
    """Create cross-validation folds whose test data is whole sources.

    Args:
        samples: Each must have a `source`. A source with only one label joins another source's fold.
        fold_count: By default, one fold for each source that has both labels.
        seed: Selects the dev subjects of each fold.
    """
    if without_source := [sample for sample in samples if not sample.source]:
        raise DataError(f"{without_source[0].path} has no source.", "Fill in the manifest's `source` column.")
    labels = defaultdict(set)
    for sample in samples:
        labels[sample.source].add(sample.live)
    sizes = Counter(sample.source for sample in samples)
    complete_count = sum(len(source_labels) > 1 for source_labels in labels.values())
    if complete_count < (min_count := max(fold_count or 0, 2)):
        raise DataError(
            f"Only {complete_count} of {len(labels)} sources have both live samples and attacks.",
            f"Folds by source need at least {min_count}.",
        )
    groups: list[list[str]] = [[] for _ in range(fold_count or complete_count)]
    for source in sorted(labels, key=lambda source: (-len(labels[source]), -sizes[source], source)):
        min(groups, key=lambda group: sum(sizes[member] for member in group)).append(source)
    splits = []
    for group in sorted(groups):
        test = [sample for sample in samples if sample.source in group]
        remaining = [sample for sample in samples if sample.source not in group]
        splits.append(Split("+".join(group), *hold_out_subjects(remaining, seed=seed), test))
    return splits


def hold_out_subjects(samples: Sequence[Sample], *, seed: int = 0) -> tuple[list[Sample], list[Sample]]:
    """Split `samples` into (train, dev) by subject, with about `DEV_FRACTION` of each label in dev.

    `seed` sets the order in which subjects are considered.
    """
    totals = Counter(sample.label for sample in samples)
    dev_counts: Counter[str] = Counter()
    dev: set[Sample] = set()
    for group in shuffle_subjects(samples, seed):
        counts = Counter(sample.label for sample in group)
        if any(dev_counts[label] + count == totals[label] for label, count in counts.items()):
            continue  # no training sample of that label would remain
        gaps = {label: DEV_FRACTION * totals[label] - dev_counts[label] for label in counts}
        gain = sum((abs(gap) - abs(gap - counts[label])) / totals[label] for label, gap in gaps.items())
        if gain > 0 or not all(dev_counts[label] for label in counts):
            dev_counts += counts
            dev.update(group)
    if missing := sorted(totals.keys() - dev_counts.keys()):
        raise DataError(
            f"There are too few subjects to hold out some {missing[0]} samples and train on others.",
            "Add live samples and attacks of more people.",
        )
    train = [sample for sample in samples if sample not in dev]
    return train, [sample for sample in samples if sample in dev]


def shuffle_subjects(samples: Sequence[Sample], seed: int) -> list[list[Sample]]:
    """Group `samples` by subject, in an order set by `seed`. A sample with no subject is its own group.

    The order is a hash of the names, so it is independent of the row order and of the machine.
    """
    groups = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.path):
        groups[sample.subject.casefold() or sample.path].append(sample)

    def hash_key(key: Path | str) -> bytes:
        name = key if isinstance(key, str) else key.parts[-2:]
        return hashlib.sha256(ascii((seed, name)).encode()).digest()

    return [groups[key] for key in sorted(groups, key=hash_key)]
