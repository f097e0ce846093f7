"""Third-party models: downloaded from their publishers, verified against a pinned SHA-256, and cached."""

import logging
import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from platformdirs import user_cache_path

from facevouch.card import BaseWeights
from facevouch.errors import ModelError
from facevouch.files import compute_sha256, stage_path, write_atomically
from facevouch.runtime.download import download_hub_file, download_wheel_files

log = logging.getLogger(__name__)

CACHE_VARIABLE = "FACEVOUCH_CACHE"

DINOV2_SMALL = BaseWeights(
    repository="facebook/dinov2-small",
    file="model.safetensors",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
VIT_BASE = BaseWeights(
    repository="google/vit-base-patch16-224",
    file="model.safetensors",
    sha256="1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d",
)
# Pinned commits: the file on a branch may change, and would then fail verification.
_REVISIONS = {
    DINOV2_SMALL: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    VIT_BASE: "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
}

DETECTOR_FILE = "face_detection_short_range.tflite"
MESH_FILE = "face_landmark.tflite"
SEGMENTATION_FILE = "selfie_segmentation.tflite"  # only training uses it
FACE_MODEL_HASHES = {
    DETECTOR_FILE: "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8",
    MESH_FILE: "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
}
_WHEEL_MODEL_HASHES = FACE_MODEL_HASHES | {
    SEGMENTATION_FILE: "9ee168ec7c8f2a16c56fe8e1cfbc514974cbbb7e434051b455635f1bd1462f5c"
}
_FACE_MODELS_WHEEL = "mediapipe==0.10.21"


def get_cache_directory() -> Path:
    """Return the cache directory: `$FACEVOUCH_CACHE`, or else the platform's default."""
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("facevouch"))


def fetch_face_model(name: str) -> Path:
    """Return the cached path of the MediaPipe model file `name`, downloading it if necessary."""
    path = get_cache_directory() / name
    return _ensure_downloaded(path, _WHEEL_MODEL_HASHES[name], _download_mediapipe_models)


def get_base_weights_path(base: BaseWeights) -> Path:
    """Return the cache path of the weights `base`, without downloading them."""
    return get_cache_directory() / f"{PurePosixPath(base.repository).name}-{base.sha256[:12]}.safetensors"


def fetch_base_weights(base: BaseWeights) -> Path:
    """Return the cached safetensors file of `base`, downloading it from the hub if necessary."""

    def download_file(temporary_path: Path) -> None:
        path = download_hub_file(base.repository, base.file, _REVISIONS.get(base), temporary_path.parent)
        path.replace(temporary_path)

    return _ensure_downloaded(get_base_weights_path(base), base.sha256, download_file)


def is_intact(path: Path, expected_hash: str) -> bool:
    """Return whether `path` is a file whose SHA-256 is `expected_hash`."""
    return path.is_file() and compute_sha256(path) == expected_hash


def _ensure_downloaded(path: Path, expected_hash: str, download_file: Callable[[Path], None]) -> Path:
    if is_intact(path, expected_hash):
        return path
    from filelock import FileLock  # slow to import, and unnecessary on a cache hit

    file_state = "is damaged" if path.exists() else "is missing"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / "download.lock"):
            if not is_intact(path, expected_hash):  # another process may have downloaded it during the wait
                log.info("Downloading %s to %s (once).", path.name, path.parent)
                with stage_path(path) as temporary_path:
                    download_file(temporary_path)
                    if not is_intact(temporary_path, expected_hash):
                        raise OSError("the download does not have the expected SHA-256")
    except Exception as cause:  # the hub client's errors share no base class
        raise ModelError(
            f"The model {path} {file_state} and could not be downloaded: {str(cause).strip().rstrip('.')}.",
            "Fix the cause and retry, or run `facevouch models pull --out DIR` on another machine, "
            f"copy DIR here and set {CACHE_VARIABLE}=DIR.",
        ) from cause
    return path


def _download_mediapipe_models(temporary_path: Path) -> None:
    """Write the requested model to `temporary_path`, and cache the wheel's other two models."""
    models = download_wheel_files(_FACE_MODELS_WHEEL, _WHEEL_MODEL_HASHES, temporary_path.parent)
    temporary_path.write_bytes(models.pop(temporary_path.name))
    for name, content in models.items():
        write_atomically(get_cache_directory() / name, content)
