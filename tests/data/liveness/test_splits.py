from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.splits import (
    Split,
    check_disjoint,
    create_manifest_split,
    create_source_folds,
    hold_out_subjects,
)
from facevouch.errors import DataError


def create_samples(subject_count, source="a", labels=(True, False), split=""):
    return [
        Sample(
            Path(f"/{source}/{subject}/{index}"),
            live,
            subject=f"{source}{subject}",
            source=source,
            split=split,
        )
        for subject in range(subject_count)
        for index, live in enumerate(labels)
    ]


def get_subjects(samples):
    return {sample.subject for sample in samples}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(2, 30), st.integers(0, 9), st.integers(0, 9), st.integers(0, 99))
def test_hold_out_is_subject_disjoint_and_keeps_both_labels(
    mixed_count, live_only_count, attack_only_count, seed
):
    samples = (
        create_samples(mixed_count)
        + create_samples(live_only_count, "b", [True] * 3)
        + create_samples(attack_only_count, "c", [False] * 5)
    )

    train, dev = hold_out_subjects(samples, seed=seed)

    assert sorted(train + dev, key=samples.index) == samples
    assert get_subjects(train).isdisjoint(get_subjects(dev))
    assert {sample.live for sample in train} == {sample.live for sample in dev} == {True, False}


def test_hold_out_meets_dev_fraction_and_depends_only_on_seed():
    samples = create_samples(50)
    dev = hold_out_subjects(samples, seed=1)[1]

    assert len(dev) == 20
    assert (
        set(hold_out_subjects(samples[::-1], seed=1)[1])
        == set(dev)
        != set(hold_out_subjects(samples, seed=2)[1])
    )


def test_samples_without_subject_are_held_out_individually():
    assert len(hold_out_subjects([replace(sample, subject="") for sample in create_samples(10)])[1]) == 4


def test_hold_out_rejects_single_subject():
    with pytest.raises(DataError, match="too few subjects"):
        hold_out_subjects(create_samples(1, labels=[True, False] * 9))


def test_manifest_split_follows_column_and_holds_out_dev():
    test = create_samples(2, "b", split="test")

    split = create_manifest_split(create_samples(5, split="train") + test)

    assert (len(split.train), len(split.dev), split.test) == (8, 2, test)
    with pytest.raises(DataError, match="'tets' is unknown"):
        create_manifest_split(create_samples(5, split="tets"))


def test_subject_in_two_subsets_is_rejected_regardless_of_source_and_case():
    duplicate = Sample(Path("/elsewhere"), True, subject="A0", source="b")

    with pytest.raises(DataError, match="Subject 'A0' is in both the train and the test"):
        Split("run", create_samples(2), create_samples(2, "c"), [duplicate, *create_samples(1, "b")])


def test_file_in_two_subsets_is_rejected_through_symlink(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "clip")

    with pytest.raises(DataError, match="link is in both the dev and the test"):
        check_disjoint(dev=[Sample(tmp_path / "clip")], test=[Sample(tmp_path / "link")])


def test_subset_requires_both_labels():
    with pytest.raises(DataError, match="the dev data has no attack sample"):
        Split("run", create_samples(2), create_samples(2, "b", [True]), [])


@pytest.mark.parametrize(("fold_count", "names"), [(None, ["a", "b", "c+d"]), (2, ["a+d", "b+c"])])
def test_source_folds_test_each_sample_once_on_unseen_sources(fold_count, names):
    samples = (
        create_samples(5) + create_samples(4, "b") + create_samples(3, "c") + create_samples(2, "d", [True])
    )

    splits = create_source_folds(samples, fold_count)

    assert [split.name for split in splits] == names
    assert sorted((sample for split in splits for sample in split.test), key=samples.index) == samples
    for split in splits:
        assert {sample.source for sample in split.train + split.dev}.isdisjoint(
            sample.source for sample in split.test
        )


def test_source_folds_require_two_named_sources():
    with pytest.raises(DataError, match="Only 1 of 1 sources"):
        create_source_folds(create_samples(5))
    with pytest.raises(DataError, match="has no source"):
        create_source_folds(create_samples(5, ""))
