import numpy as np
import pytest

from facevouch.card import ClipSpec
from facevouch.data.liveness.attack_synthesis.paper_masks import synthesise_held_mask, synthesise_worn_mask
from facevouch.data.liveness.augment import Augmentation
from facevouch.data.liveness.crops import cache_crops
from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.scene_sampler import CLASS_CYCLE, SceneSampler, get_training_class
from facevouch.data.scenes.scene import Scene
from tests.support import load_impostor_portrait, make_selfie_frames, write_video

SPEC = ClipSpec(frames=2, size=84, margin=3.2, more_views=("whole",))


def test_sampler_is_deterministic_by_index_and_lists_all_sources(tmp_path):
    videos = [
        write_video(tmp_path / f"{index}.mp4", make_selfie_frames(2, photo=photo))
        for index, photo in enumerate([None, load_impostor_portrait()])
    ]
    cached = cache_crops([Sample(video, True) for video in videos], tmp_path, SPEC)
    sampler, second_sampler = (
        SceneSampler(cached, SPEC, Augmentation(reframe=0.5, tight_crop=0.2), seed=1) for _ in range(2)
    )

    outputs = [sampler.sample_views(index) for index in range(3 * len(CLASS_CYCLE))]

    for index, (views, class_name, _) in reversed(list(enumerate(outputs))):
        np.testing.assert_array_equal(second_sampler.sample_views(index)[0].frames, views.frames)
        assert (views.frames.shape, class_name) == ((2, 84, 84, 3), CLASS_CYCLE[index % len(CLASS_CYCLE)])
    assert any(len(set(sources)) == 2 for _, class_name, sources in outputs if class_name == "paper_mask")


@pytest.mark.parametrize("seed", range(4))
def test_paper_mask_shows_target_identity_at_its_landmarks(verifier, portrait, seed):
    wearer, target = (
        Scene(image, verifier.finder.find_faces(image)[0]) for image in (portrait, load_impostor_portrait())
    )
    rng, target_template = (
        np.random.default_rng(seed),
        verifier.enroll(load_impostor_portrait(), load_impostor_portrait()),
    )

    for scene in (
        synthesise_worn_mask(wearer, target, rng),
        synthesise_held_mask(np.full((384, 288, 3), 150, np.uint8), wearer, target, rng),
    ):
        (embedding,) = verifier.embedder.embed([scene.image], [scene.face]).vectors
        assert embedding @ target_template.vector > 0.15 + embedding @ verifier.enroll(portrait).vector


@pytest.mark.parametrize(
    ("attack_type", "class_name"),
    [("paper_eye_holes", "paper_mask"), ("cut-out", "paper_mask"), ("print", "print"), ("", "screen")],
)
def test_attack_type_maps_to_training_class(tmp_path, attack_type, class_name):
    assert get_training_class(Sample(tmp_path, False, attack_type)) == class_name
