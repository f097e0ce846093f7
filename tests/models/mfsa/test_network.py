import numpy as np
import pytest
import torch
from torch.nn import functional

from facevouch.errors import ModelError
from facevouch.models.mfsa import Architecture, FaceEmbedder
from facevouch.models.mfsa.attention import BlockAttention, orthogonalise
from facevouch.models.mfsa.iresnet import IResNet
from tests.recognition.people import TINY

SMALL_IRESNET = Architecture(depths=(2, 1, 1, 1), widths=(4, 6, 8, 8), embedding=8)


@pytest.fixture
def faces():
    torch.manual_seed(0)
    return torch.randn(3, 3, 112, 112)


def test_oni_approaches_the_inverse_square_root_of_the_covariance():
    proxy = np.random.default_rng(0).normal(1, 1, (3, 64))
    left, _, right = np.linalg.svd(proxy - proxy.mean(axis=1, keepdims=True), full_matrices=False)

    np.testing.assert_allclose(orthogonalise(torch.tensor(proxy)), left @ right, atol=1e-5)


def test_cbam_gates_channels_and_then_locations():
    torch.manual_seed(0)
    module, features = BlockAttention(8, softmax=False), torch.randn(2, 8, 7, 7)
    pooled = (pool(features, 7).flatten(1) for pool in (functional.avg_pool2d, functional.max_pool2d))
    expected = torch.einsum("bc,bchw->bchw", sum(map(module.channel, pooled)).sigmoid(), features)
    summary = torch.cat([expected.mean(1, keepdim=True), expected.max(1, keepdim=True).values], 1)

    refined, attention = module(features)

    torch.testing.assert_close(refined, expected)
    torch.testing.assert_close(attention[:, :1], module.spatial(summary).sigmoid())
    assert not attention[:, 2].any()


@pytest.mark.parametrize("attention", ["cbam", "channel_softmax", "mfsa"])
def test_identity_comes_from_the_unmasked_region_and_mask_use_from_the_masked(faces, attention):
    model = FaceEmbedder(Architecture(**TINY, attention=attention)).eval()
    features, maps = model.attend(model.backbone.trunk(faces))

    outputs = model.compute_outputs(faces)

    torch.testing.assert_close(outputs["attention"].sum(dim=1), torch.ones(3, 7, 7))
    torch.testing.assert_close(outputs["embedding"], model.backbone.head(features * maps[:, :1]))
    torch.testing.assert_close(outputs["masked"], model.mask_branch(features * maps[:, 1:2]).sigmoid())


def test_the_baseline_has_only_an_embedding(faces):
    assert list(FaceEmbedder(Architecture(**TINY, attention=None, cal=False)).compute_outputs(faces)) == [
        "embedding"
    ]
    with pytest.raises(ValueError, match="needs an attention"):
        Architecture(attention=None)


def test_the_papers_backbone_has_the_43_6_million_weights_of_arcfaces_resnet_50():
    with torch.device("meta"):
        backbone = IResNet(Architecture())

    assert sum(weight.numel() for weight in backbone.parameters()) == 43_590_848


def run_arcface_torch_network(state, faces):
    """That project's network as its checkpoint's names describe it, one operation at a time."""

    def normalise(name, x):
        parts = (state[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(x, *parts)

    def convolve(name, x, stride=1):
        weight = state[f"{name}.weight"]
        return functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)

    x = functional.prelu(normalise("bn1", convolve("conv1", faces)), state["prelu.weight"])
    for block in ("layer1.0", "layer1.1", "layer2.0", "layer3.0", "layer4.0"):
        stride = 2 if block.endswith("0") else 1
        y = normalise(f"{block}.bn2", convolve(f"{block}.conv1", normalise(f"{block}.bn1", x)))
        y = convolve(f"{block}.conv2", functional.prelu(y, state[f"{block}.prelu.weight"]), stride)
        x = normalise(f"{block}.downsample.1", convolve(f"{block}.downsample.0", x, 2)) if stride == 2 else x
        x = x + normalise(f"{block}.bn3", y)
    return normalise(
        "features", functional.linear(normalise("bn2", x).flatten(1), state["fc.weight"], state["fc.bias"])
    )


@pytest.fixture
def arcface_state(faces):
    trained = IResNet(SMALL_IRESNET)
    trained.head(trained.trunk(faces))  # moves the batch-normalise statistics
    return trained.trunk.state_dict() | trained.head.state_dict()


@pytest.mark.parametrize(
    "wrap", [lambda state: state, lambda state: {"state_dict_backbone": state, "epoch": 3}]
)
def test_an_arcface_torch_backbone_keeps_its_embeddings(tmp_path, faces, arcface_state, wrap):
    torch.save(wrap(arcface_state), tmp_path / "model.pt")
    model = FaceEmbedder(SMALL_IRESNET.model_copy(update={"attention": None, "cal": False})).eval()

    model.backbone.load_arcface_torch(tmp_path / "model.pt")

    torch.testing.assert_close(model(faces).embedding, run_arcface_torch_network(arcface_state, faces))


def test_backbone_of_other_depths_or_a_pickled_object_is_rejected(tmp_path, arcface_state):
    backbone = IResNet(SMALL_IRESNET.model_copy(update={"depths": (1, 1, 1, 1)}))
    torch.save(arcface_state, tmp_path / "deeper.pt")
    torch.save(backbone, tmp_path / "object.pt")

    with pytest.raises(ModelError, match=r"architecture.depths=\[2,1,1,1\]"):
        backbone.load_arcface_torch(tmp_path / "deeper.pt")
    with pytest.raises(ModelError, match="only weights"):
        backbone.load_arcface_torch(tmp_path / "object.pt")
