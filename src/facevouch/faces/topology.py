"""The 68 landmarks (iBUG order): their Face Mesh indices, and the graph that connects them.

"Left" and "right" refer to the image, not to the subject.
"""

from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

LANDMARK_COUNT = 68

JAW = range(17)
LEFT_BROW = range(17, 22)
RIGHT_BROW = range(22, 27)
NOSE_BRIDGE = range(27, 31)
NOSTRILS = range(31, 36)
LEFT_EYE = range(36, 42)
RIGHT_EYE = range(42, 48)
OUTER_LIPS = range(48, 60)
INNER_LIPS = range(60, 68)
CHIN, NOSE_TIP, MOUTH_LEFT, MOUTH_RIGHT = 8, 30, 48, 54

MESH_INDICES = np.concatenate(
    [
        [127, 234, 93, 132, 58, 136, 150, 176, 152, 400, 379, 365, 288, 361, 323, 454, 356],
        [70, 63, 105, 66, 107],
        [336, 296, 334, 293, 300],
        [168, 197, 5, 4],
        [98, 97, 2, 326, 327],
        [33, 160, 158, 133, 153, 144],
        [362, 385, 387, 263, 373, 380],
        [61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181],
        [78, 82, 13, 312, 308, 317, 14, 87],
    ]
)

# The index of each landmark's counterpart under a horizontal flip.
MIRROR = np.concatenate(
    [
        JAW[::-1],
        RIGHT_BROW[::-1],
        LEFT_BROW[::-1],
        NOSE_BRIDGE,
        NOSTRILS[::-1],
        [45, 44, 43, 42, 47, 46],
        [39, 38, 37, 36, 41, 40],
        [54, 53, 52, 51, 50, 49, 48, 59, 58, 57, 56, 55],
        [64, 63, 62, 61, 60, 67, 66, 65],
    ]
)

_OPEN_CONTOURS = (JAW, LEFT_BROW, RIGHT_BROW, NOSE_BRIDGE, NOSTRILS)
_CLOSED_CONTOURS = (LEFT_EYE, RIGHT_EYE, OUTER_LIPS, INNER_LIPS)
# Bridges between neighbouring parts make the graph connected, so that every hop count is finite.
_MIDDLE_BRIDGES = ((30, 33), (33, 51), (51, 62), (57, 66), (8, 57))
_LEFT_BRIDGES = ((0, 17), (17, 36), (19, 37), (21, 27), (27, 39), (31, 48), (48, 60), (4, 48))

EDGES: tuple[tuple[int, int], ...] = (
    *(edge for contour in _OPEN_CONTOURS for edge in pairwise(contour)),
    *(edge for contour in _CLOSED_CONTOURS for edge in pairwise([*contour, contour[0]])),
    *_MIDDLE_BRIDGES,
    *_LEFT_BRIDGES,
    *((int(MIRROR[a]), int(MIRROR[b])) for a, b in _LEFT_BRIDGES),
)


@cache
def compute_hop_counts() -> NDArray[np.int64]:
    """Return the shortest path length, in edges, between each pair of landmarks, (68, 68)."""
    from scipy.sparse.csgraph import shortest_path  # slow to import, and inference does not need it

    adjacency = np.zeros((LANDMARK_COUNT, LANDMARK_COUNT))
    adjacency[tuple(np.transpose(EDGES))] = 1
    return shortest_path(adjacency, directed=False).astype(np.int64)
