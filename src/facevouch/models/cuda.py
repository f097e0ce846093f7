"""GPU execution: full-precision fp32 arithmetic, and CUDA graph capture and replay."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

import torch
from torch import Tensor

_WARM_UP_CALLS = 2  # compilation and kernel selection must finish before capture

# A process can capture only one CUDA graph at a time, and its precision settings are global.
GPU_LOCK = Lock()


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Disable TF32, which rounds the inputs of fp32 GPU kernels to 10 bits, until the block exits."""
    # PyTorch raises on reading `allow_tf32` once the application has set `fp32_precision`, so only the
    # latter is used. A scope can inherit from a wider one. Overriding from widest to narrowest skips the
    # inherited values, so restoring does not turn them into explicit ones.
    backends: Any = torch.backends
    scopes = backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul
    with ExitStack() as stack:
        for scope in scopes:
            if scope.fp32_precision != "ieee":
                stack.callback(setattr, scope, "fp32_precision", scope.fp32_precision)
                scope.fp32_precision = "ieee"
        yield


class CapturedGraph:
    """A CUDA graph of `function` on `device`, for inputs shaped like `example_inputs`.

    The next call overwrites the outputs. Hold `GPU_LOCK` during construction and calls.
    """

    def __init__(
        self,
        function: Callable[..., dict[str, Tensor]],
        example_inputs: dict[str, Tensor],
        device: torch.device,
    ) -> None:
        self._inputs = {name: tensor.to(device, copy=True) for name, tensor in example_inputs.items()}
        self._graph = torch.cuda.CUDAGraph()
        side_stream = torch.cuda.Stream(device)  # PyTorch requires the warm-up to run off the default stream
        side_stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(side_stream):
            for _ in range(_WARM_UP_CALLS):
                function(**self._inputs)
        torch.cuda.current_stream(device).wait_stream(side_stream)
        with torch.cuda.graph(self._graph, stream=side_stream, capture_error_mode="thread_local"):
            self._outputs = function(**self._inputs)

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor, non_blocking=True)
        self._graph.replay()
        return self._outputs
