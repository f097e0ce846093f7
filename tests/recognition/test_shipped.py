import cv2
import numpy as np
import pytest

from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.recognition.crops import align
from tests.support import load_impostor_portrait


@pytest.fixture(scope="module")
def crops(finder, portrait):
    """The portrait; its mirror image, small and dim; and the portrait in three masks."""
    face = finder.find_faces(portrait)[0]
    masked = [
        apply_mask(portrait, face.landmarks, sample_mask_style(np.random.default_rng(seed)))
        for seed in range(1, 4)
    ]
    images = [portrait, cv2.resize(portrait[:, ::-1] // 2, None, fx=0.4, fy=0.4), *masked]
    return np.stack([align(image, finder.find_faces(image)[0].five_points) for image in images])


def test_a_face_matches_itself_in_a_mask_and_the_mask_is_noticed(verifier, crops):
    embeddings = verifier.embedder.embed_crops(crops)

    assert embeddings.masked.tolist() == [False, False, True, True, True]
    assert (
        verifier.embedder.score_vectors(embeddings.vectors, embeddings.vectors[:1])
        >= verifier.embedder.get_thresholds(embeddings.masked, embeddings.masked[:1])
    ).all()


def test_unmasked_attention_lies_on_the_eyes_and_masked_attention_on_the_mask(verifier, crops):
    strongest = verifier.embedder.embed_crops(crops[2:]).attention.argmax(axis=1)

    assert (strongest[:, 2, [2, 4]] == 0).all()
    assert (strongest[:, 5, 3] == 1).all()


def test_a_high_mask_under_a_cap_and_glasses_is_never_a_mismatch(verifier, finder, portrait):
    style = sample_mask_style(np.random.default_rng(0))
    covered = apply_mask(portrait, finder.find_faces(portrait)[0].landmarks, style)

    assert verifier.compare(portrait, covered).decision != "mismatch"


@pytest.mark.parametrize("factor", [0.75, 1.33])
def test_a_wrong_aspect_ratio_changes_no_decision(verifier, portrait, factor):
    subject, impostor = (
        cv2.resize(image, None, fx=factor, fy=1) for image in (portrait, load_impostor_portrait())
    )

    assert verifier.compare(portrait, subject).passed
    assert verifier.compare(impostor, subject).decision == "mismatch"
