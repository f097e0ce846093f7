"""Fitting the prototype head: ridge regression with a Gaussian kernel, by the Nyström approximation."""

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.utils.extmath import randomized_svd

from facevouch.models.g2v2former.prototypes import PrototypeHead
from facevouch.training.liveness.ridge import build_balanced_targets, standardise_features


@torch.no_grad()
def fit_prototype_head(
    head: PrototypeHead,
    output_index: int,
    features: np.ndarray,
    feature_mask: np.ndarray,
    live: np.ndarray,
    penalty: float,
    weights: np.ndarray | None = None,
) -> float:
    """Fit `head` so that one output, plus the returned bias, is the logit of live.

    Args:
        head: Modified in place. Its prototypes become cluster centres of the embedded features.
        output_index: The output to fit. The others become zero.
        features: (N, F).
        feature_mask: (F,) bool, True for the features to use.
        live: (N,) bool.
        penalty: The ridge penalty.
        weights: (N,), relative within each class. None gives equal weights.
    """
    # With few samples, some dimensions stay unused.
    width = min(head.project.out_features, len(features), feature_mask.sum())
    count = min(head.centres.out_features, len(features))
    scaled, mean, std = standardise_features(features[:, feature_mask])
    components = randomized_svd(scaled, width, n_iter=2, random_state=0)[2] / std
    for parameter in head.parameters():
        parameter.zero_()
    head.project.weight[:width, feature_mask] = torch.from_numpy(components)
    head.project.bias[:width] = torch.from_numpy(-components @ mean)
    embeddings = head.embed_features(torch.from_numpy(features).float())

    clusters = KMeans(count, init="random", n_init=1, max_iter=3, random_state=0).fit(embeddings.numpy())
    head.centres.weight[:count] = torch.nn.functional.normalize(torch.from_numpy(clusters.cluster_centers_))
    kernel = head.compute_similarity(head.centres.weight)[:count, :count].numpy()
    eigenvalues, eigenvectors = np.linalg.eigh(kernel)
    whitening = eigenvectors / np.sqrt(eigenvalues.clip(0) + 1e-4)
    whitened = head.compute_similarity(embeddings)[:, :count].numpy() @ whitening
    ridge = Ridge(penalty / len(live)).fit(whitened, *build_balanced_targets(live, weights))
    head.weigh.weight[output_index, :count] = torch.from_numpy(whitening @ ridge.coef_)
    return float(ridge.intercept_)
