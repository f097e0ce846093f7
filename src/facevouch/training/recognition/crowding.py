"""Sampling weights that favour people whose teacher embeddings lie in dense regions."""

import numpy as np
import torch
from scipy.stats import rankdata

from facevouch.data.recognition.crops import FaceCache
from facevouch.progress import track_progress
from facevouch.training.distill.teacher import FaceTeacher

_NEIGHBOUR_COUNT = 10
_MAX_COMPARED_PEOPLE = 5000
_BATCH_SIZE = 64


def compute_density_weights(
    cache: FaceCache, indices: np.ndarray, teacher: FaceTeacher, max_weight: float, device: str
) -> np.ndarray:
    """Return a weight for each person of `cache`, from 1 to `max_weight` for the densest region.

    `teacher` embeds, on `device`, each person's first bare face among `indices`.
    """
    indices = indices[~cache.masked[indices]]
    people, firsts = np.unique(cache.identities[indices], return_index=True)
    batches, embeddings = np.array_split(indices[firsts], -(-len(firsts) // _BATCH_SIZE)), []
    for batch in track_progress(batches, "Finding lookalikes", len(batches)):
        crops = torch.from_numpy(np.stack([cache.read_face(index)[0] for index in batch])).to(device)
        embeddings.append(teacher(crops.permute(0, 3, 1, 2).float())[0].cpu())
    vectors = torch.cat(embeddings)
    others = vectors[:_MAX_COMPARED_PEOPLE]
    count = min(1 + _NEIGHBOUR_COUNT, len(others))  # the nearest may be the same person
    density = torch.cat(
        [(part @ others.T).topk(count).values[:, 1:].mean(dim=1) for part in vectors.split(1024)]
    )
    weights = np.ones(len(cache.names))
    weights[people] += (max_weight - 1) * (rankdata(density) / len(people)) ** 4
    return weights
