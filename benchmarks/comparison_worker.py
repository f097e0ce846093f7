"""One contender of comparison.py. For each input line `CALL DIRECTORY`, it prints that call's seconds.

With a clone of MiniFASNet as its argument it runs that, and otherwise the installed facevouch.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

Calls = dict[str, Callable[[Path], object]]
PEER_FRAME_COUNT = 8


def create_facevouch_calls() -> Calls:
    from facevouch import Verifier

    verifier = Verifier()
    return {
        "check_video": lambda directory: verifier.check(directory / "clip.mp4"),
        "verify_video": lambda directory: verifier.verify(directory / "clip.mp4", directory / "photo.jpg"),
        "check_photo": lambda directory: verifier.check(directory / "photo.jpg"),
    }


def create_peer_calls(clone: Path) -> Calls:
    """Run the peer's detector and both its models, loaded once, on frames from facevouch's decoder."""
    os.chdir(clone)  # it opens its files by relative paths
    sys.path.insert(0, ".")
    import numpy as np
    import torch
    from liveness.peer_checkpoint import load_checkpoint
    from src.anti_spoof_predict import MODEL_MAPPING, Detection
    from src.generate_patches import CropImage
    from src.utility import parse_model_name

    from facevouch.media.source import open_media

    detector, models = Detection(), []
    for path in Path("resources/anti_spoof_models").iterdir():
        *_, model_type, scale = parse_model_name(path.name)
        model = MODEL_MAPPING[model_type](conv6_kernel=(5, 5)).eval()
        model.load_state_dict(load_checkpoint(path))
        models.append((model, scale))

    @torch.no_grad()
    def score_file(path: Path) -> float:
        scores = []
        with open_media(path) as source:
            indices = np.linspace(0, len(source.seconds) - 1, PEER_FRAME_COUNT).astype(int)
            for frame in source.read(indices):
                image = frame[..., ::-1].copy()
                box = detector.get_bbox(image)
                for model, scale in models:
                    crop = torch.from_numpy(CropImage().crop(image, box, scale, 80, 80))
                    scores.append(model(crop.permute(2, 0, 1)[None].float()).softmax(dim=1)[0, 1].item())
        return float(np.mean(scores))

    return {
        "check_video": lambda directory: score_file(directory / "clip.mp4"),
        "check_photo": lambda directory: score_file(directory / "photo.jpg"),
    }


if __name__ == "__main__":
    calls = create_peer_calls(Path(sys.argv[1])) if sys.argv[1:] else create_facevouch_calls()
    for line in sys.stdin:
        name, directory = line.strip().split(maxsplit=1)
        start = time.perf_counter()
        calls[name](Path(directory))
        print(time.perf_counter() - start, flush=True)
