"""A linear head by ridge regression. With thousands of features and few videos, gradient descent overfits."""

import numpy as np
from sklearn.linear_model import Ridge

_TARGET_LOGIT = 3.0  # the optimum of cross-entropy with a label smoothing of 0.1


def fit_ridge_head(
    features: np.ndarray,
    live: np.ndarray,
    penalty: float,
    weights: np.ndarray | None = None,
    offsets: np.ndarray | float = 0,
) -> tuple[np.ndarray, float]:
    """Return the weight (F,) and bias that map `features` (N, F) to the logit of `live` (N,) bool.

    `penalty` is the ridge penalty. Both classes have equal total weight, which `weights` (N,) divide among
    their samples. The head is fitted so that its output plus `offsets` (N,) is that logit.
    """
    scaled, mean, std = standardise_features(features)
    targets, weights = build_balanced_targets(live, weights)
    ridge = Ridge(penalty).fit(scaled, targets - offsets, weights)
    weight = (ridge.coef_ / std).astype(np.float32)
    return weight, float(ridge.intercept_ - weight @ mean)


def standardise_features(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `features` (N, F) at zero mean and unit variance, then their mean and standard deviation."""
    features = features.astype(np.float32)
    mean, std = features.mean(axis=0), features.std(axis=0, ddof=1).clip(1e-3)
    return (features - mean) / std, mean, std


def build_balanced_targets(
    live: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the target logit and the class-balancing weight of each sample in `live` (N,) bool.

    Within a class, the weights are in proportion to `weights` (N,), or else equal.
    """
    weights = np.ones(len(live)) if weights is None else weights
    class_totals = np.where(live, weights[live].sum(), weights[~live].sum())
    return np.where(live, _TARGET_LOGIT, -_TARGET_LOGIT), 0.5 * weights / class_totals
