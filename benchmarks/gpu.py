"""Check and time the GPU path, with random weights and no network: python benchmarks/gpu.py [PART ...]

Each result is printed as a line of JSON when it is ready. A part that fails does not stop the others.
"""

import argparse
import copy
import gc
import json
import sys
import time
import traceback
from functools import partial

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from training_step import create_training_step

from facevouch.bench.timing import measure_best_milliseconds
from facevouch.bench.workloads import create_baseline_pass, create_random_model
from facevouch.models.g2v2former import G2V2former
from facevouch.models.layers.attention import compute_attention
from facevouch.models.layers.block import compile_blocks
from facevouch.models.runner import ModuleRunner
from facevouch.runtime.dummy_inputs import create_dummy_inputs

BF16_TOLERANCE = 0.03  # the features' error, relative to their norm


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.device, self.started = options, options.device, time.monotonic()
        self.on_gpu = self.device != "cpu"
        self.model, self.card = create_random_model(
            options.preset
        )  # stays on the CPU: each part takes a copy

    def run_inference(self, compiled: bool = False) -> None:
        """Time the runner, including transfers from and to host memory."""
        runner = ModuleRunner(self.copy_model(), self.device, compiled=compiled)
        for batch in (1, self.options.batch):
            inputs = create_dummy_inputs(self.card, batch=batch, frames=8)
            last = {name: x[-1:] for name, x in inputs.items()}
            error = self.check_error(
                runner(inputs)["features"][-1:], create_baseline_pass(self.copy_model(), last)()
            )
            self.measure_workload("inference", partial(runner, inputs), batch, compiled=compiled, error=error)

    def run_compiled(self) -> None:
        self.run_inference(compiled=True)

    def run_baseline(self) -> None:
        inputs = create_dummy_inputs(self.card, batch=1, frames=8)
        self.measure_workload("literal inference", create_baseline_pass(self.copy_model(), inputs), 1)
        inputs = create_dummy_inputs(self.card, batch=2, frames=8)
        self.measure_workload(
            "literal training step", create_training_step(self.copy_model(), inputs, literal=True), 2
        )

    def run_training(self, compiled: bool = False) -> None:
        model = self.copy_model()
        if compiled:
            compile_blocks(model)
        step = create_training_step(
            model, create_dummy_inputs(self.card, batch=2, frames=8), bf16=self.on_gpu
        )
        self.measure_workload("training step", step, 2, compiled=compiled, first_loss=step())

    def run_compiled_training(self) -> None:
        self.run_training(compiled=True)

    def run_frames(self) -> None:
        """Table XI, extended. Memory is the peak while the CUDA graph is recorded, weights included."""
        for guidance in (True, False):
            for frames in (1, 2, 4, 8, 16, 32):
                model = self.copy_model()
                model.architecture = model.architecture.model_copy(update={"guidance": guidance})
                inputs = create_dummy_inputs(self.card, batch=1, frames=frames)
                expected = create_baseline_pass(model, inputs)()
                runner = ModuleRunner(model, self.device)
                self.reset_memory()
                error = self.check_error(runner(inputs)["features"], expected)
                workload = partial(runner, inputs)
                self.measure_workload(
                    "Table XI", workload, 1, reset=False, frames=frames, guidance=guidance, error=error
                )
                del runner, workload

    def run_attention(self) -> None:
        """Time one guided temporal attention of the paper's size: the mask-free form against a block mask."""
        batch, tokens = self.options.batch, 8 * 197

        def create_random_tensor(width: int) -> torch.Tensor:
            return torch.randn(batch, tokens, 12, width, device=self.device, dtype=torch.bfloat16)

        for backend in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
            for width in (
                64,
                112,
                128,
            ):  # plain attention; with guide, frames and self channels; padded further
                workload = partial(
                    compute_attention,
                    create_random_tensor(width),
                    create_random_tensor(width),
                    create_random_tensor(width),
                )
                with sdpa_kernel(backend):
                    self.measure_workload("attention", workload, batch, backend=backend.name, width=width)
        mask = create_block_mask(
            lambda b, h, q, k: (q // 197 != k // 197) | (q == k), None, None, tokens, tokens, self.device
        )
        query, key, value = (create_random_tensor(width).transpose(1, 2) for width in (96, 96, 64))
        workload = partial(torch.compile(flex_attention), query, key, value, block_mask=mask)
        self.measure_workload("attention", workload, batch, backend="block mask", width=96)

    def copy_model(self) -> G2V2former:
        return copy.deepcopy(self.model).to(self.device)

    def check_error(self, actual: np.ndarray, expected: np.ndarray) -> float:
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        if not error < BF16_TOLERANCE:
            raise AssertionError(f"The features differ from the literal equations' by {error:.3f}.")
        return round(error, 5)

    def reset_memory(self) -> None:
        gc.collect()
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()

    def measure_workload(
        self, name: str, workload: object, clips: int, reset: bool = True, **metrics: object
    ) -> None:
        def run_synchronised() -> None:
            workload()
            torch.get_device_module(self.device).synchronize()

        if reset:
            self.reset_memory()
        ms = measure_best_milliseconds(run_synchronised, self.options.runs)
        metrics |= {"clips": clips, "ms": round(ms, 3), "clips_per_second": round(1000 * clips / ms, 1)}
        if self.on_gpu:
            metrics["peak_gb"] = round(torch.cuda.max_memory_allocated() / 1e9, 2)
        print(json.dumps({"name": name, **metrics, "at": round(time.monotonic() - self.started)}), flush=True)
        if self.options.profile and name in ("inference", "training step"):
            with torch.profiler.profile() as profile:
                run_synchronised()
            table = profile.key_averages().table("self_device_time_total", 25, max_name_column_width=90)
            print(name, metrics, table, sep="\n", file=sys.stderr, flush=True)


def main() -> int:
    parts = ["baseline", "inference", "training", "frames", "compiled", "compiled_training", "attention"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=f"any of: {' '.join(parts)}")
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--profile", action="store_true", help="list the costliest kernels on standard error")
    options = parser.parse_args()
    benchmark, failures = Benchmark(options), 0
    hardware = torch.cuda.get_device_name() if benchmark.on_gpu else "cpu"
    print(
        json.dumps({"hardware": hardware, "torch": torch.__version__, "preset": options.preset}), flush=True
    )
    for part in options.parts:
        try:
            getattr(benchmark, f"run_{part}")()
        except Exception:
            traceback.print_exc()
            print(json.dumps({"failed": part}), flush=True)
            failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
