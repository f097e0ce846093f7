"""A report's charts. They contain no user-supplied text: legends are part of the page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri

from facevouch import metrics

GENUINE_COLOUR, IMPOSTOR_COLOUR, CURVE_COLOUR, MUTED_COLOUR = "#0072b2", "#d55e00", "#1d2733", "#9aa4b0"
SPECIES_COLOURS = (IMPOSTOR_COLOUR, "#e69f00", "#009e73", "#cc79a7", "#7a4b00", "#6a3d9a", MUTED_COLOUR)

_DET_TICKS = (1e-5, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8)
_MAX_TSNE_POINTS = 1000


class Curve(NamedTuple):
    """The scores of both classes, and the operating point."""

    genuine: np.ndarray
    impostor: np.ndarray
    threshold: float
    colour: str = CURVE_COLOUR


def plot_error_curves(
    curves: Sequence[Curve], far_label: str, frr_label: str, tar_label: str
) -> tuple[Figure, Figure]:
    """Plot `curves` as DET and ROC charts, with the axis titles `far_label`, `frr_label` and `tar_label`."""
    det_figure, det = _create_chart(far_label, frr_label)
    roc_figure, roc = _create_chart(far_label, tar_label)
    # A rate of zero is undefined on these scales, so it gets its own tick below the lowest non-zero rate.
    min_far = min(0.3 / max(len(curve.impostor) for curve in curves), 0.003)
    min_frr = min(0.3 / max(len(curve.genuine) for curve in curves), 0.003)
    for genuine, impostor, threshold, colour in curves:
        thresholds = [*metrics.sample_curve_thresholds(genuine, impostor), threshold]
        far, frr = metrics.compute_error_curve(genuine, impostor, thresholds)
        far = far.clip(min_far, 1 - 1e-9)
        for axes, heights in ((det, frr.clip(min_frr, 1 - 1e-9)), (roc, 1 - frr)):
            axes.plot(far[:-1], heights[:-1], color=colour)
            axes.plot(far[-1], heights[-1], "o", color=colour, markeredgecolor="white", markersize=8)
    det.set_xscale("function", functions=(ndtri, ndtr))
    det.set_yscale("function", functions=(ndtri, ndtr))
    roc.set_xscale("log")
    for axis, min_rate, rates in (
        (det.xaxis, min_far, _DET_TICKS),
        (det.yaxis, min_frr, _DET_TICKS),
        (roc.xaxis, min_far, 10.0 ** np.arange(-5, 1)),
        (roc.yaxis, 0, (0.2, 0.4, 0.6, 0.8, 1)),
    ):
        ticks = [rate for rate in rates if rate > 3 * min_rate]
        axis.set_ticks([min_rate, *ticks], ["0", *(f"{100 * tick:g}%" for tick in ticks)])
    det.set(xlim=(0.8 * min_far, 0.9), ylim=(0.8 * min_frr, 0.9))
    roc.set(xlim=(0.8 * min_far, 1), ylim=(-0.02, 1.02))
    roc.minorticks_off()
    return det_figure, roc_figure


def plot_histogram(curve: Curve) -> Figure:
    """Plot the score distribution of each class of `curve`, and its threshold."""
    figure, axes = _create_chart("Score", "Fraction of the class")
    classes = [scores[np.isfinite(scores)] for scores in (curve.genuine, curve.impostor)]
    # Rounded, since scores that differ only in their last bits give bins of zero width.
    edges = np.histogram_bin_edges(np.concatenate(classes).astype(np.float32).astype(float), 40)
    for scores, colour in zip(classes, (GENUINE_COLOUR, IMPOSTOR_COLOUR), strict=True):
        heights = np.histogram(scores.clip(edges[0], edges[-1]), edges)[0] / max(len(scores), 1)
        axes.stairs(heights, edges, fill=True, color=colour, alpha=0.55)
    axes.axvline(curve.threshold, color=CURVE_COLOUR, linestyle="--")
    axes.yaxis.set_major_formatter(lambda height, _: f"{100 * height:.3g}%")
    return figure


def plot_tsne(features: np.ndarray, colours: np.ndarray) -> Figure:
    """Plot a seeded subsample of `features` (N, F) in `colours` (N,), as in G²V²former's Figure 5."""
    from sklearn.manifold import TSNE  # slow to import, and score files have no features

    indices = np.random.default_rng(0).permutation(len(features))[:_MAX_TSNE_POINTS]
    tsne = TSNE(perplexity=min(30, len(indices) / 4), init="random", random_state=0)
    points = tsne.fit_transform(features[indices])
    figure, axes = _create_chart("", "")
    axes.scatter(points[:, 0], points[:, 1], c=colours[indices], s=22, alpha=0.8, linewidths=0)
    axes.set_axis_off()
    return figure


def _create_chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5, 3.8), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ed")
    axes.tick_params(labelsize=9)
    return figure, axes
