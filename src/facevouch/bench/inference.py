"""Timing inference on one clip. A model directory on the CPU needs no PyTorch."""

from functools import partial
from pathlib import Path

from facevouch.bench.timing import disable_malloc_trim, measure_best_milliseconds
from facevouch.card import LivenessCard, read_typed_card
from facevouch.concurrency import get_cpu_count
from facevouch.runtime.dummy_inputs import create_dummy_inputs
from facevouch.runtime.onnx import open_runner
from facevouch.runtime.runner import Runner


def benchmark_model(
    source: Path | str, *, device: str = "cpu", frames: int = 8, runs: int = 5, baseline: bool = False
) -> dict[str, str | float]:
    """Time one clip's inference, and return the settings and the times in milliseconds.

    Args:
        source: A model directory, or the name of a preset.
        device: "cpu", "cuda" or "cuda:N".
        frames: The clip's frame count.
        runs: The number of timed calls, of which the fastest is reported.
        baseline: Whether to also time the literal equations on `device`.
    """
    runner: Runner
    if isinstance(source, Path) and device == "cpu":
        card = read_typed_card(LivenessCard, source)
        runner = open_runner(source, card)
    else:
        from facevouch.bench.runners import create_runner, load_or_create_model

        model, card = load_or_create_model(source)
        runner = create_runner(model, card, device)
    inputs = create_dummy_inputs(card, batch=1, frames=min(frames, card.input.judged or frames))
    model_ms = measure_best_milliseconds(partial(runner, inputs), runs)
    results: dict[str, str | float] = {
        "model": card.name,
        "device": device,
        "cpus": get_cpu_count(),
        "frames": frames,
        "size": card.input.size,
        "model_ms": round(model_ms, 2),
    }
    if baseline:
        from facevouch.bench.runners import load_or_create_model
        from facevouch.bench.workloads import create_baseline_pass

        disable_malloc_trim()
        baseline_pass = create_baseline_pass(load_or_create_model(source)[0].to(device), inputs)
        baseline_ms = measure_best_milliseconds(baseline_pass, runs)
        results |= {"baseline_ms": round(baseline_ms, 2), "speed_up": round(baseline_ms / model_ms, 2)}
    return results
