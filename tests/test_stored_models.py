"""Stored model directories must open in every later release. Never regenerate the fixture."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from facevouch.card import DEFAULT_LIVENESS, ClipSpec, LivenessCard, read_card
from facevouch.errors import ModelError
from facevouch.models.checkpoint import load_model, save_model
from facevouch.models.g2v2former import PRESETS, G2V2former, G2V2formerArchitecture
from facevouch.models.runner import TorchRunner
from facevouch.runtime.onnx import open_runner
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.liveness.finetune import LivenessRecipe

VERSION_1 = Path(__file__).parent / "fixtures" / "model_version_1"


@pytest.mark.parametrize(
    "create_runner", [TorchRunner, lambda directory: open_runner(directory, read_card(directory))]
)
def test_a_version_1_model_gives_its_recorded_logits(create_runner):
    frames = (np.arange(2 * 16 * 16 * 3) % 251).astype(np.uint8).reshape(1, 2, 16, 16, 3)
    landmarks = np.sin(np.arange(2 * 68 * 3, dtype=np.float32)).reshape(1, 2, 68, 3)

    logits = create_runner(VERSION_1)({"frames": frames, "landmarks": landmarks})["logits"]

    np.testing.assert_allclose(logits, [[[0.3709, 0.4461], [-0.3777, 0.9507]]], atol=1e-3)


@pytest.mark.parametrize("override", [{"format_version": 2}, {"threshold": float("nan")}, {"treshold": 0.1}])
def test_the_error_for_an_invalid_card_names_the_field(tmp_path, override):
    card = json.loads((VERSION_1 / "card.json").read_text())
    (tmp_path / "card.json").write_text(json.dumps(card | override))

    with pytest.raises(ModelError, match=next(iter(override))):
        read_card(tmp_path)


def test_a_corrupted_card_opens_or_raises_model_error(tmp_path):
    directory, rng = shutil.copytree(VERSION_1, tmp_path / "model"), np.random.default_rng(0)
    content, rejected_count = (directory / "card.json").read_bytes(), 0
    for _ in range(200):
        corrupted = bytearray(content)
        corrupted[rng.integers(len(corrupted))] ^= 1 << rng.integers(8)
        (directory / "card.json").write_bytes(corrupted)
        try:
            open_runner(directory, read_card(directory))
        except ModelError:
            rejected_count += 1

    assert 0 < rejected_count < 200


def test_the_default_recipe_has_the_shipped_architecture():
    shipped = G2V2formerArchitecture.model_validate(read_card(DEFAULT_LIVENESS).architecture)

    assert shipped == load_recipe(LivenessRecipe, "default_liveness").architecture


def test_a_saved_model_keeps_its_architecture_when_its_preset_changes(tmp_path, monkeypatch):
    expected = G2V2formerArchitecture.from_preset("tiny")
    card = LivenessCard(name="tiny", threshold=0.5, input=ClipSpec(size=expected.size))
    save_model(G2V2former(expected), card, tmp_path)

    monkeypatch.setitem(PRESETS, "tiny", PRESETS["tiny"] | {"hops": 1, "taps": (0,)})

    assert G2V2formerArchitecture.from_preset("tiny") != expected
    assert load_model(tmp_path)[0].architecture == expected


def test_keys_that_a_version_1_card_omits_keep_their_defaults():
    card = read_card(VERSION_1)
    expected = {"embedding": "patches", "views": 1, "families": (), "prototypes": None, "texture": 0}

    architecture = G2V2formerArchitecture.model_validate(card.architecture).model_dump()

    assert {key: architecture[key] for key in expected.keys() - card.architecture.keys()} == expected
    assert (card.families, card.close_up_threshold, card.input.sure_margin) == ({}, None, None)
