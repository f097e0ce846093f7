from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from facevouch.adaptation.subjects import assign_subjects, split_train_test
from facevouch.adaptation.synthetic_attacks import select_sources
from facevouch.data.liveness.manifest import Sample
from facevouch.errors import DataError


def make_samples(subject_count, clip_count=4):
    return [
        Sample(Path(f"{subject}/{index}"), index % 2 == 0, subject=f"p{subject}")
        for subject in range(subject_count)
        for index in range(clip_count)
    ]


class FakeVerifier:
    """Returns the same embedding for all clips in a directory."""

    finder = None
    embedder = SimpleNamespace(
        embed=lambda subject, faces: np.eye(10)[subject] + 0.05,
        average_embeddings=lambda vector: SimpleNamespace(vector=vector),
        get_threshold=lambda mask_count: 0.4,
    )


def test_clips_without_a_subject_are_grouped_by_face_and_join_a_named_subject(monkeypatch):
    def fake_probe(sample, spec, finder):
        return SimpleNamespace(track=SimpleNamespace(images=int(sample.path.parent.name), faces=[object()]))

    monkeypatch.setattr("facevouch.adaptation.subjects.probe_sample", fake_probe)
    samples = [replace(sample, subject="Ada" * (index == 0)) for index, sample in enumerate(make_samples(3))]

    subjects = [sample.subject for sample in assign_subjects(FakeVerifier(), samples)]

    assert subjects == ["Ada"] * 4 + [subjects[4]] * 4 + [subjects[8]] * 4
    assert len(set(subjects)) == 3


def test_test_rows_and_evaluation_only_rows_are_excluded_from_training():
    changes = {"p0": {"split": "test"}, "p1": {"columns": {"use": "evaluate"}}}

    splits = split_train_test(
        [replace(sample, **changes.get(sample.subject, {})) for sample in make_samples(4)]
    )

    assert [{sample.subject for sample in split_samples} for split_samples in splits] == [
        {"p2", "p3"},
        {"p0"},
    ]


def test_manifest_with_only_test_rows_is_an_error():
    with pytest.raises(DataError, match="No row is available for training"):
        split_train_test([replace(sample, split="test") for sample in make_samples(2)])


@pytest.mark.parametrize(("subject_count", "expected"), [(3, 18), (50, 100), (300, 100)])
def test_sources_are_a_few_live_clips_of_many_subjects(subject_count, expected):
    sources = select_sources(make_samples(subject_count, clip_count=24))

    assert (len(sources), len({clip.subject for clip in sources})) == (expected, min(subject_count, 100))
    assert all(clip.live for clip in sources)
