import pickle
import shutil

import cv2
import numpy as np
import pytest

from facevouch.data.recognition import crops
from facevouch.data.recognition.crops import FaceCache, cache_faces
from facevouch.data.recognition.occlusion import OcclusionProbabilities
from facevouch.data.recognition.sampler import FaceSampler, split_people
from facevouch.errors import DataError
from facevouch.faces.face import Face
from facevouch.recognition.crops import FIVE_POINTS, align
from tests.recognition.people import write_people, write_records


@pytest.fixture(scope="module")
def crop(finder, portrait):
    return align(portrait, finder.find_faces(portrait)[0].five_points)


@pytest.fixture(scope="module")
def cache(tmp_path_factory, crop):
    root = tmp_path_factory.mktemp("faces")
    return cache_faces(write_people(root / "people", crop), root / "cache")


def test_cache_aligns_photos_keeps_crops_and_logs_failures(tmp_path, portrait, crop, caplog, monkeypatch):
    monkeypatch.setattr(crops, "_PHOTOS_PER_SHARD", 1)
    images = [cv2.imencode(".png", image[..., ::-1])[1].tobytes() for image in (portrait, crop, portrait * 0)]
    write_records(
        tmp_path, dict(enumerate([(5, b"no image"), (5, images[0]), (5, images[2]), (9, images[1])]))
    )

    cache = pickle.loads(pickle.dumps(cache_faces(tmp_path, tmp_path / "cache")))

    assert [cache.names[person] for person in cache.identities] == ["5", "9"]
    for cached, landmarks in map(cache.read_face, range(2)):
        assert np.abs(cached.astype(int) - crop).mean() < 5
        assert np.abs(Face(landmarks).five_points - FIVE_POINTS).max() < 6
    assert caplog.text.count("train.rec at byte") == 2


def test_only_changed_photos_are_aligned_again(tmp_path, crop, monkeypatch):
    monkeypatch.setattr(crops, "_PHOTOS_PER_SHARD", 1)
    people = write_people(tmp_path / "people", crop, people=2, photos=1)
    cache_faces(people, tmp_path / "cache")
    shutil.copy(people / "person 0/0.png", people / "person 1/0.png")

    cache = cache_faces(people, tmp_path / "cache")

    assert np.array_equal(cache.read_face(0)[0], cache.read_face(1)[0])
    assert len(list(cache.directory.glob("*.safetensors"))) == 3


def test_cache_is_accepted_as_data_unless_corrupt(cache, tmp_path):
    copy = shutil.copytree(cache.directory, tmp_path / "copy")
    assert len(cache_faces(copy, tmp_path / "unused")) == 12

    next(copy.glob("*.safetensors")).write_bytes(b"cut")
    with pytest.raises(DataError, match="damaged"):
        FaceCache(copy)


def test_held_out_people_are_never_sampled_and_an_epoch_has_each_photo_once(cache):
    train, held_out = split_people(cache, 2)
    sampler = FaceSampler(cache, train, OcclusionProbabilities(mask_probability=0.5), balance=0, seed=0)

    samples = [sampler.draw(n) for n in range(8, 16)]

    assert (len(train), len(held_out)) == (8, 4)
    assert not set(cache.identities[train]) & set(cache.identities[held_out])
    assert sorted(sample["identity"] for sample in samples) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert all(sample["overlay"].any() == sample["masked"] for sample in samples)
    assert all(np.abs(Face(sample["landmarks"]).five_points - FIVE_POINTS).max() < 10 for sample in samples)
    np.testing.assert_equal(sampler.draw(9), samples[1])
    with pytest.raises(DataError, match="held_out"):
        split_people(cache, 5)


def test_full_balance_shows_each_person_equally_often(cache):
    sampler = FaceSampler(
        cache, np.array([0, 1, 2]), OcclusionProbabilities(mask_probability=0), balance=1, seed=0
    )

    assert np.mean([sampler.draw(n)["identity"] for n in range(150)]) == pytest.approx(0.5, abs=0.07)


@pytest.fixture(scope="module")
def labelled_cache(tmp_path_factory, crop):
    root = tmp_path_factory.mktemp("labelled")
    write_people(root, crop, people=3)
    rows = [
        f"person {person}/{photo}.png,{person},{split},{photo}"
        for person, split in enumerate(("train", "dev", "test"))
        for photo in range(2)
    ]
    (root / "faces.csv").write_text("\n".join(["path,subject,split,masked", *rows]))
    return cache_faces(root / "faces.csv", root / "cache")


def test_manifest_splits_decide_and_test_people_are_in_neither_part(labelled_cache):
    assert [part.tolist() for part in split_people(labelled_cache, 300)] == [[0, 1], [2, 3]]


def test_real_mask_is_paired_with_a_bare_photo_of_the_same_person(labelled_cache):
    sampler = FaceSampler(labelled_cache, np.arange(2), OcclusionProbabilities(mask_probability=0), 0, 0)

    (sample,) = [sample for sample in map(sampler.draw, range(2)) if sample["masked"]]

    assert sample["altered"]
    for key, index in (("crop", 0), ("image", 1)):
        expected = labelled_cache.read_face(index)[0]
        assert any(np.array_equal(sample[key], image) for image in (expected, expected[:, ::-1]))
