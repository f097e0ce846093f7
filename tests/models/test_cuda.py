"""PyTorch's TF32 settings exist without a GPU. `benchmarks/gpu.py` checks CUDA graph replay on one."""

import pytest
from torch import backends

from facevouch.models.cuda import disable_tf32


@pytest.fixture(autouse=True)
def default_precision_settings():
    yield
    backends.cuda.matmul.allow_tf32 = False
    for scope in (backends, backends.cudnn, backends.cuda.matmul):
        scope.fp32_precision = "none"
    backends.cudnn.conv.fp32_precision = "tf32"


def get_precisions():
    return backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision


@pytest.mark.parametrize(
    ("scope", "name", "value"),
    [
        pytest.param(backends, "fp32_precision", "none", id="default"),
        pytest.param(backends, "fp32_precision", "tf32", id="global-tf32"),
        pytest.param(backends, "fp32_precision", "ieee", id="global-ieee"),
        pytest.param(backends.cudnn, "fp32_precision", "tf32", id="cuda-tf32"),
        pytest.param(backends.cudnn.conv, "fp32_precision", "ieee", id="conv-ieee"),
        pytest.param(backends.cuda.matmul, "fp32_precision", "tf32", id="matmul-tf32"),
        pytest.param(backends.cuda.matmul, "allow_tf32", True, id="allow-tf32"),
    ],
)
def test_disable_tf32_overrides_and_restores_the_application_setting(scope, name, value):
    setattr(scope, name, value)
    expected = get_precisions()

    with disable_tf32():
        assert get_precisions() == ("ieee", "ieee")

    assert get_precisions() == expected
    assert getattr(scope, name) == value


def test_disable_tf32_leaves_inherited_settings_inherited():
    backends.fp32_precision = "tf32"
    with disable_tf32():
        pass

    backends.fp32_precision = "ieee"

    assert backends.cuda.matmul.fp32_precision == "ieee"
