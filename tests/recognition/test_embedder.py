import numpy as np
import pytest

from facevouch.card import FaceSpec, RecognitionCard, read_card, write_card
from facevouch.errors import ModelError, TemplateError
from facevouch.files import compute_sha256
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.template import Template
from tests.recognition.people import move_weights_out, write_foreign_model

CARD = RecognitionCard(name="ours", threshold=0.3, masked_threshold=0.4, hashes={"model.onnx": "a" * 64})
CROPS = np.random.default_rng(0).integers(256, size=(2, 112, 112, 3), dtype=np.uint8)


def make_fake_embedder(**outputs):
    return Embedder(CARD, lambda _: {name: np.array(values) for name, values in outputs.items()})


def test_third_party_onnx_model_opens(tmp_path):
    embedder = Embedder.open(write_foreign_model(tmp_path))

    embeddings = embedder.embed_crops(CROPS, mirror=True)

    np.testing.assert_allclose(np.linalg.norm(embeddings.vectors, axis=1), 1, rtol=1e-5)
    mirrored = embedder.embed_crops(CROPS[:, :, ::-1], mirror=True)
    np.testing.assert_allclose(mirrored.vectors, embeddings.vectors, atol=1e-6)
    assert (embeddings.masked.tolist(), embeddings.attention) == ([False, False], None)
    assert embedder.get_threshold(2) == 0.5


def test_a_template_is_the_mean_direction_and_masked_if_any_face_is():
    embedder = make_fake_embedder(embedding=[[10.0, 0], [0, 1]], masked=[0.1, 0.9])

    template = embedder.average_embeddings(embedder.embed_crops(CROPS))

    assert embedder.score(template, Template(np.array([1, 0]), False, "a" * 64)) == pytest.approx(0.5**0.5)
    assert template.masked
    assert list(map(embedder.get_threshold, range(3))) == [0.3, 0.3, 0.4]


def test_another_models_template_is_rejected_with_a_remedy():
    ours, theirs = (Template(np.array([1, 0]), False, letter * 64) for letter in "ab")

    with pytest.raises(TemplateError, match="facevouch enroll"):
        make_fake_embedder().score(ours, theirs)


@pytest.mark.parametrize("embedding", [[[np.nan, 1], [1, 1]], [[0.0, 0], [1, 1]], [[[1.0]], [[1.0]]]])
def test_a_broken_model_is_an_error_and_never_a_score(embedding):
    with pytest.raises(ModelError, match="finite embedding"):
        make_fake_embedder(embedding=embedding).embed_crops(CROPS)


def negate_weights(directory):
    (directory / "weights.bin").write_bytes((-np.fromfile(directory / "weights.bin", np.float32)).tobytes())


def change_input_scaling(directory):
    write_card(directory, read_card(directory).model_copy(update={"input": FaceSpec(channels="bgr", std=1)}))


@pytest.mark.parametrize("change", [negate_weights, change_input_scaling])
def test_changed_weights_or_input_scaling_reject_the_templates(tmp_path, change):
    embedder = Embedder.open(move_weights_out(write_foreign_model(tmp_path)))
    template = embedder.average_embeddings(embedder.embed_crops(CROPS))
    assert Embedder.open(tmp_path).score(template, template) == pytest.approx(1)

    change(tmp_path)

    with pytest.raises(TemplateError, match="was made by model"):
        Embedder.open(tmp_path).score(template, template)


def test_a_template_tagged_with_the_graphs_hash_alone_still_opens(tmp_path):
    embedder = Embedder.open(move_weights_out(write_foreign_model(tmp_path)))
    fresh = embedder.average_embeddings(embedder.embed_crops(CROPS))
    stored = Template(fresh.vector, False, compute_sha256(tmp_path / "model.onnx"))

    assert embedder.score(stored, fresh) == pytest.approx(1)
