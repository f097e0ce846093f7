import pytest
import torch

from facevouch.bench.workloads import create_random_model
from facevouch.errors import RecipeError
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture
from facevouch.models.g2v2former.autoencoder import MaskedAutoencoder
from facevouch.runtime.dummy_inputs import create_dummy_inputs


@pytest.fixture
def model_and_clip():
    model, card = create_random_model("tiny")
    return model, *(torch.from_numpy(x) for x in create_dummy_inputs(card, batch=2, frames=3).values())


def test_paper_preset_has_shapes_of_table_1():
    with torch.device("meta"):
        model = G2V2former(G2V2formerArchitecture.from_preset("paper"), load_base=False)
        autoencoder = MaskedAutoencoder(model)
        frames, landmarks = torch.empty(1, 8, 224, 224, 3, dtype=torch.uint8), torch.empty(1, 8, 68, 3)
    for stream in (model.vision, model.graph):
        assert len(stream.spatial) == len(stream.temporal) == 12
    for decoder, width in ((autoencoder.vision_decoder, 384), (autoencoder.graph_decoder, 64)):
        assert (len(decoder.blocks), decoder.project.in_features) == (2 * 4, width)

    reconstructions = autoencoder(frames, landmarks)

    assert model.vision(frames).tokens.shape == (1, 8, 196 + 1, 768)
    assert model.graph(landmarks).tokens.shape == (1, 8, 68 + 1, 128)
    assert model(frames, landmarks).logits.shape == (1, 8, 2)
    assert autoencoder.to_frames(reconstructions["vision"].predicted).shape == (1, 8, 224, 224, 3)
    assert reconstructions["graph"].predicted.shape == (1, 8, 68, 3 * 2 * 6)


def test_masked_tokens_do_not_affect_reconstruction(model_and_clip):
    model, frames, landmarks = model_and_clip
    autoencoder = MaskedAutoencoder(model)
    torch.manual_seed(1)
    first = autoencoder(frames, landmarks, 0.75)
    vision, graph = first["vision"], first["graph"]

    frames = autoencoder.to_frames(vision.target.masked_fill(vision.is_masked[..., None], 0))
    torch.manual_seed(1)
    second = autoencoder(frames, landmarks.masked_fill(graph.is_masked[..., None], 0), 0.75)

    for stream, count in (("vision", 12), ("graph", 51)):
        assert torch.equal(second[stream].predicted, first[stream].predicted)
        assert not torch.equal(second[stream].target, first[stream].target)
        assert (first[stream].is_masked.sum(dim=-1) == count).all()
        assert not torch.equal(first[stream].is_masked[:, 0], first[stream].is_masked[:, 1])


def test_stream_is_equivariant_to_visible_token_order(model_and_clip):
    model, frames, landmarks = model_and_clip
    for table in (*model.vision.relative_bias.values(), *model.graph.hop_bias.values()):
        torch.nn.init.normal_(table)

    for stream, clip, count in ((model.vision, frames, 16), (model.graph, landmarks, 68)):
        order = torch.rand(2, 3, count).argsort(dim=-1)
        expected = stream(clip).tokens[:, :, 1:].take_along_dim(order[..., None], dim=2)
        torch.testing.assert_close(stream(clip, visible=order).tokens[:, :, 1:], expected)


def test_autoencoder_rejects_temporal_convolution():
    with pytest.raises(RecipeError, match="conv3d"):
        MaskedAutoencoder(create_random_model("tiny", temporal="conv3d", guidance=False)[0])
