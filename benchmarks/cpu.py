"""Time the CPU path on Linux, with random weights: python benchmarks/cpu.py [PART ...]

Each result is printed as a line of JSON. Each memory measurement runs in a separate process.
"""

import argparse
import json
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from facevouch.bench.timing import disable_malloc_trim, measure_best_milliseconds
from facevouch.card import LivenessCard
from facevouch.concurrency import get_cpu_count
from facevouch.runtime.dummy_inputs import create_dummy_inputs
from facevouch.runtime.onnx import OnnxRunner
from facevouch.runtime.quantise import quantise_weight
from facevouch.runtime.session import open_session

# PyTorch is imported inside the functions that need it, to keep it out of inference's memory.


def benchmark_matmul(options: argparse.Namespace) -> None:
    """Measure the throughput of the paper's largest matrix product, an upper bound for the other parts."""
    x, weight = np.ones((1576, 768), np.float32), np.ones((768, 3072), np.float32)
    products = {
        "fp32": ("MatMul(x, w0)", [weight]),
        "int8": ("com.microsoft.DynamicQuantizeMatMul(x, w0, w1)", quantise_weight(weight)),
    }
    for precision, (product, weights) in products.items():
        header = '<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]>'
        model = onnx.parser.parse_model(f"{header} g (float[N, K] x) => (float[N, M] y) {{ y = {product} }}")
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(w, f"w{index}") for index, w in enumerate(weights)
        )
        ms = measure_best_milliseconds(
            partial(open_session(model.SerializeToString()).run, None, {"x": x}), 20
        )
        print_result(
            "limit", precision=precision, giga_operations_a_second=round(2 * x.size * 3072 / ms / 1e6)
        )


def benchmark_frame_counts(options: argparse.Namespace) -> None:
    """Reproduce Table XI, extended to 16 and 32 frames."""
    from facevouch.bench.runners import build_linked_graph
    from facevouch.bench.workloads import create_random_model

    for guidance in (True, False):
        model, card = create_random_model(options.preset, guidance=guidance)
        with TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory) / "joined.onnx"
            path.write_bytes(build_linked_graph(model, card))
            for frame_count in (1, 2, 4, 8, 16, 32):
                metrics = run_in_subprocess(time_inference, path, card, frame_count, options.runs)
                print_result("Table XI", frames=frame_count, guidance=guidance, **metrics)


def benchmark_training(options: argparse.Namespace) -> None:
    for variant in ("literal", "ours", "ours with checkpointing"):
        print_result(
            "training step",
            variant=variant,
            batch=options.batch,
            **run_in_subprocess(time_training, variant, options),
        )


def benchmark_engines(options: argparse.Namespace) -> None:
    """Compare ONNX Runtime with OpenVINO, which must be installed for this part."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    from facevouch.bench.runners import build_linked_graph
    from facevouch.bench.workloads import create_random_model

    model, card = create_random_model(options.preset)
    inputs = create_dummy_inputs(card, batch=1, frames=8)
    for precision in ("fp32", "int8"):
        graph, core = build_linked_graph(model, card, int8=precision == "int8"), openvino.Core()
        ms = measure_best_milliseconds(partial(OnnxRunner(open_session(graph), card), inputs), options.runs)
        print_result("engine", engine="ONNX Runtime", precision=precision, ms=round(ms))
        try:
            compiled = core.compile_model(core.read_model(graph), "CPU")
            ms = measure_best_milliseconds(partial(compiled, inputs), options.runs)
            print_result("engine", engine="OpenVINO", precision=precision, ms=round(ms))
        except Exception as error:
            print_result("engine", engine="OpenVINO", precision=precision, failed=str(error)[-300:])


def time_inference(path: Path, card: LivenessCard, frame_count: int, runs: int) -> dict[str, float]:
    runner = OnnxRunner(open_session(path), card)
    return measure_time_and_memory(
        partial(runner, create_dummy_inputs(card, batch=1, frames=frame_count)), runs
    )


def time_training(variant: str, options: argparse.Namespace) -> dict[str, float]:
    import torch
    from training_step import create_training_step

    from facevouch.bench.workloads import create_random_model
    from facevouch.models.layers.block import checkpoint_activations

    disable_malloc_trim()
    model, card = create_random_model(options.preset)
    if "checkpointing" in variant:
        checkpoint_activations(model)
    literal = variant == "literal"
    bf16 = not literal and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    step = create_training_step(
        model, create_dummy_inputs(card, batch=options.batch, frames=8), literal=literal, bf16=bf16
    )
    return {"bf16": bf16} | measure_time_and_memory(step, options.runs)


def measure_time_and_memory(workload: Callable[[], object], runs: int) -> dict[str, float]:
    """Return the best time of `workload` over `runs`, and the process's peak resident memory meanwhile."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak from model loading
    ms = measure_best_milliseconds(workload, runs)
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {"ms": round(ms), "peak_gb": round(int(kilobytes) * 1024 / 1e9, 2)}


def run_in_subprocess(function: Callable[..., dict[str, float]], *arguments: object) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def print_result(name: str, **metrics: object) -> None:
    print(json.dumps({"name": name, **metrics}), flush=True)


def main() -> None:
    parts = {
        "limits": benchmark_matmul,
        "frames": benchmark_frame_counts,
        "training": benchmark_training,
        "engines": benchmark_engines,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of: {' '.join(parts)}")
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--batch", type=int, default=2, help="clips in a training step")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print_result("machine", cpus=get_cpu_count(), preset=options.preset)
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    main()
