"""The texture stream, which is not in the paper: a small convolutional network that scores each frame.

A frozen transformer represents the scene around a face well, and the texture of paper or a screen poorly.
"""

from torch import Tensor, nn
from torch.nn import functional

from facevouch.models.layers.inverted import Stage, build_inverted_trunk

TEXTURE_SIZE = 80
_STEM, _CHANNELS, _HIDDEN = 48, 512, 64
# A hidden width below the teacher's leaves several percent of feature error; a larger one almost none.
_STAGES = (
    Stage(64, (160, 32, 32, 32, 32)),
    Stage(128, (320, 320, 96, 64, 128, 64, 64)),
    Stage(128, (416, 64, 64)),
)


class TextureStream(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = build_inverted_trunk(_STEM, 1, _STAGES, _CHANNELS, nn.PReLU)
        self.trunk.append(nn.Conv2d(_CHANNELS, _CHANNELS, TEXTURE_SIZE // 16, groups=_CHANNELS))  # pooling
        self.odds = nn.Sequential(
            nn.Flatten(), nn.Linear(_CHANNELS, _HIDDEN), nn.PReLU(), nn.Linear(_HIDDEN, 1)
        )

    def forward(self, frames: Tensor) -> Tensor:
        """Map `frames` (B, T, S, S, 3) uint8 to the logit of live (B, T, 1)."""
        logits = self.odds(self.trunk(normalise_pixels(resize_frames(frames))))
        return logits.reshape(frames.shape[0], frames.shape[1], 1)


def resize_frames(frames: Tensor) -> Tensor:
    """Resize `frames` (B, T, S, S, 3) uint8 to (B·T, 3, 80, 80) in 0..255.

    There is no anti-aliasing, so sensor noise is preserved.
    """
    images = frames.flatten(0, 1).permute(0, 3, 1, 2).float()
    return functional.interpolate(images, (TEXTURE_SIZE, TEXTURE_SIZE), mode="bilinear")


def normalise_pixels(images: Tensor) -> Tensor:
    """Map `images` from 0..255 to about -2..2."""
    return (images - 127.5) / 64
