"""Stub models with predictable scores, for use with the real Verifier and the real commands."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image
from typer.testing import CliRunner

from facevouch.card import ClipSpec, LivenessCard, RecognitionCard, write_card
from facevouch.cli.app import app
from tests.support import add_zero_threshold_motion_model, make_selfie_frames, write_video

# The logit of live is a twentieth of the mean red minus the mean blue.
REDNESS = """
redness (uint8[B, T, 32, 32, 3] frames) => (float[B, T, 2] logits, float[B, T, 3] features) {
    pixels = Cast<to = 1>(frames)
    features = ReduceMean<axes = [2, 3], keepdims = 0>(pixels)
    weights = Constant<value = float[3, 2] {0, 0.05, 0, 0, 0, -0.05}>()
    logits = MatMul(features, weights)
}"""
# The embedding is the crop's mean in each channel, minus mid-grey.
COLOUR = """
colour (float[B, 3, 112, 112] faces) => (float[B, 3] embedding) {
    embedding = ReduceMean<axes = [2, 3], keepdims = 0>(faces)
}"""


def write_model(directory, graph, card):
    write_card(directory, card)
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]>{graph}'), directory / "model.onnx"
    )
    return directory


@pytest.fixture
def liveness(tmp_path):
    card = LivenessCard(name="redness", threshold=0.5, input=ClipSpec(frames=4, size=32))
    add_zero_threshold_motion_model(write_model(tmp_path / "redness", REDNESS, card))
    return tmp_path / "redness"


@pytest.fixture
def recognition(tmp_path):
    return write_model(tmp_path / "colour", COLOUR, RecognitionCard(name="colour", threshold=0.9))


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    """`redN.mp4` scores as live and `blueN.mp4` as an attack. Scores increase with N, from 0 to 3."""
    directory, frames = tmp_path_factory.mktemp("media"), make_selfie_frames(4)
    for index in range(4):
        for name, tint in (("red", 30), ("blue", -70)):
            shift = [tint + 8 * index, 0, -tint]
            write_video(directory / f"{name}{index}.mp4", (frames + shift).clip(0, 255).astype(np.uint8))
    write_video(directory / "wall.mp4", np.full_like(frames, 128))
    Image.fromarray((frames[0] + [30, 0, -30]).clip(0, 255).astype(np.uint8)).save(directory / "red.png")
    (directory / "broken.mp4").write_bytes(b"not a video")
    return directory


@pytest.fixture
def run():
    """Run a command with --json. Return its result or, with `fails`, its error message."""

    def run(*arguments, fails=False):
        result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert result.exit_code == (2 if fails else 0), result.output
        return result.stderr if fails else json.loads(result.stdout)

    return run


@pytest.fixture
def run_text():
    """Run a command without --json, and return its standard output."""

    def run_text(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run_text
