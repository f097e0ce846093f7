"""A square region of interest, which may be rotated and may extend past the image's border."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from facevouch.faces.face import Image


@dataclass(frozen=True, slots=True)
class RegionOfInterest:
    """A square in image coordinates, in pixels."""

    x: float  # the centre
    y: float
    side: float
    angle: float = 0.0  # radians, clockwise

    def compute_crop_to_image_matrix(self, size: int) -> NDArray[np.float64]:
        """Return the affine matrix (2, 3) from a crop of `size` x `size` pixels to the image."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        linear = np.array([[cos, -sin], [sin, cos]]) * self.side / size
        return np.column_stack([linear, [self.x, self.y] - linear @ [size / 2, size / 2]])

    def crop(self, image: Image, size: int) -> Image:
        """Crop this region from `image` to (`size`, `size`, 3), padding with black."""
        # A bilinear warp aliases when it downscales, so supersample and then average.
        supersampled_size = size * int(np.clip(round(self.side / size), 1, 3))
        matrix = self.compute_crop_to_image_matrix(supersampled_size)
        matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV's coordinates refer to pixel centres
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        pixels = cv2.warpAffine(image, matrix, (supersampled_size, supersampled_size), flags=flags)
        return resize_image(np.asarray(pixels), size, size)


def resize_image(image: Image, width: int, height: int) -> Image:
    """Resize `image` to `width` x `height` pixels: area averaging down, bilinear interpolation up."""
    interpolation = cv2.INTER_AREA if width < image.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=interpolation))
