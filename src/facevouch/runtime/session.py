"""The only module that imports and configures ONNX Runtime."""

import os
from pathlib import Path

from facevouch.concurrency import get_cpu_count

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; it disables usage reporting

import onnxruntime

onnxruntime.disable_telemetry_events()  # in case the application imported it first

ENGINE_VERSION: str = onnxruntime.__version__
type Session = onnxruntime.InferenceSession
# The fallback would print errors on standard output, which is reserved for results.
_CPU_ONLY = {"providers": ["CPUExecutionProvider"], "enable_fallback": False}


def open_session(model: bytes | Path, threads: int | None = None) -> Session:
    """Create a CPU session for `model`, with `threads` intra-op threads (default: one per CPU)."""
    options = _create_options(threads)
    options.enable_mem_pattern = False  # it would keep one allocation plan per input shape
    return onnxruntime.InferenceSession(model, options, **_CPU_ONLY)


def fold_constants(model: bytes, output_path: Path) -> None:
    """Write the serialised `model` to `output_path` with constants folded and no MatMul fused."""
    options = _create_options(None)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(output_path)
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(model, options, **_CPU_ONLY, disabled_optimizers=["MatMulAddFusion"])


def _create_options(threads: int | None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or get_cpu_count()
    # Idle threads must not spin: decoding and face detection use the same CPUs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # errors are raised as exceptions
    return options
