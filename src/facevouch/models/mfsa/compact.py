"""The small backbone of the shipped recogniser."""

from torch import nn

from facevouch.models.layers.inverted import Activation, Stage, build_inverted_trunk
from facevouch.models.mfsa.architecture import Architecture

_ACTIVATIONS: dict[str, Activation] = {"relu": lambda _: nn.ReLU(inplace=True), "prelu": nn.PReLU}


class CompactResNet(nn.Module):
    """`trunk` maps (B, 3, 112, 112) to (B, D, 7, 7), and `head` maps that to the embedding (B, D)."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        (stem_depth, *depths), (stem, *widths) = architecture.depths, architecture.widths
        stages = []
        for index, (depth, width) in enumerate(zip(depths, widths, strict=True)):
            base_widths = [stem * 2**index] + [width] * (depth - 1)
            stages.append(Stage(width, [round(architecture.expansion * base) for base in base_widths]))
        size = architecture.embedding
        self.trunk = build_inverted_trunk(
            stem, stem_depth, stages, size, _ACTIVATIONS[architecture.activation]
        )
        # The head has no bias, so the attention's scale does not change the embedding's direction.
        reduction: nn.Module
        if channels := architecture.head_channels:
            reduction = nn.Sequential(nn.Conv2d(size, channels, 1, bias=False), nn.PReLU(channels))
            reduced_size = channels * 7 * 7
        else:
            reduction, reduced_size = nn.Conv2d(size, size, 7, groups=size, bias=False), size
        self.head = nn.Sequential(reduction, nn.Flatten(), nn.Linear(reduced_size, size, bias=False))
