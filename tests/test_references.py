"""The shipped models on realistic references: rotated, on ID cards, degraded, or without a face."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data

from facevouch import Template, Verifier
from facevouch.errors import FaceError
from facevouch.media.source import open_media
from tests.recognition.people import write_foreign_model
from tests.support import get_real_video_path, load_impostor_portrait

FIXTURES = Path(__file__).parent / "recognition" / "fixtures"


@pytest.fixture(scope="module")
def reference(verifier, portrait):
    return verifier.enroll(portrait[:, ::-1])


def make_id_card(first, second=None):
    image = np.full((640, 1010, 3), 228, np.uint8)
    image[140:540, 50:392] = cv2.resize(first, (342, 400), interpolation=cv2.INTER_AREA)
    if second is not None:
        image[220:540, 680:954] = cv2.resize(second, (274, 320), interpolation=cv2.INTER_AREA)
    return image


@pytest.mark.parametrize("quarter_turns", range(4))
def test_an_id_card_matches_only_the_mated_reference_in_any_orientation(
    verifier, portrait, reference, quarter_turns
):
    mated, non_mated = (
        np.rot90(make_id_card(photo), quarter_turns) for photo in (portrait, load_impostor_portrait())
    )

    assert verifier.compare(mated, reference).score > 0.8
    assert verifier.compare(mated, non_mated).decision == "mismatch"


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_an_id_card_on_a_scanned_page_matches_the_mated_reference(
    verifier, portrait, reference, quarter_turns
):
    page = np.full((3508, 2480, 3), 255, np.uint8)
    page[400:1040, 300:1310] = make_id_card(portrait)

    assert verifier.compare(np.rot90(page, quarter_turns), reference).score > 0.8


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_a_rotated_video_gets_the_same_verdict_as_the_upright_one(verifier, quarter_turns):
    with open_media(get_real_video_path()) as source:
        frames = np.stack(list(source.read(range(0, 120, 3))))
    seconds = np.arange(40) / 10

    upright, rotated = (
        verifier.verify(np.rot90(frames, k, (1, 2)), frames[10], seconds=seconds) for k in (0, quarter_turns)
    )

    assert rotated.decision == upright.decision == "accept"
    assert rotated.liveness.score == pytest.approx(upright.liveness.score, abs=0.08)


def test_a_ghost_portrait_is_not_a_second_person(verifier, portrait, reference):
    assert verifier.compare(make_id_card(portrait, portrait // 2 + 100), reference).decision == "match"


def test_enrolling_a_photo_of_two_people_requires_a_face_index(verifier, portrait, reference):
    two_faces = make_id_card(portrait, cv2.resize(load_impostor_portrait()[20:230, 40:220], (274, 320)))
    with pytest.raises(FaceError, match=r"several people.*--face.*0 is \d+% across") as raised:
        verifier.enroll(two_faces)

    faces = verifier.faces(two_faces)

    assert raised.value.reasons == ("multiple_faces",)
    is_mated = [face.box[2] < 0.5 for face in faces]
    assert sorted(is_mated) == [False, True]
    assert [verifier.compare(face.template, reference).passed for face in faces] == is_mated
    assert [
        verifier.compare(verifier.enroll(two_faces, face=index), reference).passed for index in range(2)
    ] == is_mated
    for index in (2, -1):
        with pytest.raises(FaceError, match="no face number"):
            verifier.enroll(two_faces, face=index)
    with pytest.raises(FaceError, match="one photo"):
        verifier.enroll(two_faces, two_faces, face=0)


def pixelate(photo):
    small = cv2.resize(photo, (22, 26), interpolation=cv2.INTER_AREA)
    return cv2.resize(small, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST)


DEGRADATIONS = {
    "pixelated": pixelate,
    "blurred": lambda photo: cv2.GaussianBlur(photo, (0, 0), photo.shape[1] / 45),
    "overexposed": lambda photo: cv2.convertScaleAbs(photo, alpha=6),
}


@pytest.mark.parametrize("degradation", DEGRADATIONS)
def test_degraded_photos_neither_match_nor_enroll(verifier, portrait, degradation):
    mated, non_mated = map(DEGRADATIONS[degradation], (portrait, load_impostor_portrait()))

    comparison = verifier.compare(mated, non_mated)

    assert (comparison.decision, comparison.score) == ("retry", None)
    with pytest.raises(FaceError):
        verifier.enroll(non_mated)


def test_degraded_photos_are_a_retry_with_a_third_party_recogniser(portrait, tmp_path):
    verifier = Verifier(recognition=write_foreign_model(tmp_path))

    assert verifier.compare(portrait, portrait).decision == "match"
    assert verifier.compare(pixelate(portrait), pixelate(portrait)).decision == "retry"


@pytest.mark.parametrize(
    "load_image", [data.chelsea, lambda: data.stereo_motorcycle()[0]], ids=["cat", "motorcycle"]
)
def test_a_non_face_is_not_live_and_does_not_enroll(verifier, load_image):
    assert verifier.check(load_image()).decision == "retry"
    with pytest.raises(FaceError):
        verifier.enroll(load_image())


@pytest.mark.parametrize("release", ["0_2_0", "0_3_0"])
def test_a_template_from_an_earlier_release_matches_only_the_mated_photo(verifier, portrait, release):
    stored = Template.load(FIXTURES / f"portrait_{release}.template")

    assert stored.model != verifier.embedder.model
    assert verifier.compare(stored, portrait).score > 0.6
    assert verifier.compare(stored, load_impostor_portrait()).decision == "mismatch"
