"""Short training runs of the liveness and recognition tasks on noise. `torchrun` runs this module."""

import sys
from pathlib import Path

import numpy as np
import torch

from facevouch.models import mfsa
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture
from facevouch.training.engine.loop import fit_task
from facevouch.training.liveness.finetune import LivenessTask, PhotometricSettings
from facevouch.training.recognition.augmentation import FaceAugmentation
from facevouch.training.recognition.task import EmbeddingTask, Losses, MorphSettings
from tests.recognition.people import TINY_IRESNET
from tests.training.engine.toy_task import create_schedule


class NoiseSampler:
    def __init__(self, landmark_shape):
        self.landmark_shape = landmark_shape

    def draw(self, index):
        rng = np.random.default_rng(index)
        return {
            "frames": rng.integers(256, size=(2, 32, 32, 3), dtype=np.uint8),
            "landmarks": rng.uniform(-1, 1, self.landmark_shape).astype(np.float32),
            "label": index % 2,
            "source": 0,
            "crop": rng.integers(256, size=(112, 112, 3), dtype=np.uint8) // (1 + index % 4),
            "overlay": np.zeros((112, 112, 4), np.uint8),
            "identity": index % 3,
            "masked": index % 2 == 0,
            "altered": False,
            "image": np.zeros((112, 112, 3), np.uint8),
            "defect": 0,
        }

    def __len__(self):
        return 8


def create_liveness_task():
    model = G2V2former(G2V2formerArchitecture.from_preset("tiny"))
    return LivenessTask(model, label_smoothing=0.1, photometric=PhotometricSettings(temperature=0.1))


def create_recognition_task():
    """Return the paper's network, with batch norm throughout and no random augmentation."""
    model = mfsa.FaceEmbedder(mfsa.Architecture(**TINY_IRESNET))
    no_augmentation = FaceAugmentation(jitter=0, masked_jitter=0, camera=0)
    return EmbeddingTask(
        model,
        person_count=3,
        teacher=None,
        losses=Losses(scale=1),
        augmentation=no_augmentation,
        morphs=MorphSettings(),
    )


def compute_weight_changes(output_directory, create_task=create_liveness_task, steps=2, **hardware):
    """Train and return each tensor's change. SGD, because Adam would hide a wrongly scaled gradient."""
    torch.manual_seed(0)
    task = create_task()
    before = {name: tensor.clone() for name, tensor in task.model.state_dict().items()}
    hardware = {"device": "cpu", "precision": "fp32", "workers": 0} | hardware
    sampler = NoiseSampler((2, 68, 3) if create_task is create_liveness_task else (68, 2))
    fit_task(
        task,
        sampler,
        create_schedule(steps=steps, batch_size=4, optimizer="sgd", weight_decay=0, hardware=hardware),
        output_directory,
    )
    return {name: tensor - before[name] for name, tensor in task.model.state_dict().items()}


if __name__ == "__main__":
    compute_weight_changes(Path(sys.argv[1], "liveness"))
    compute_weight_changes(Path(sys.argv[1], "recognition"), create_recognition_task, steps=1)
