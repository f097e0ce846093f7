import numpy as np
import pytest

from facevouch.data.liveness.landmark_files import BOX_COLUMNS, POINT_COLUMNS, read_face_annotations
from facevouch.data.table import write_table
from facevouch.errors import DataError


def write_and_read_annotations(tmp_path, columns, *rows):
    write_table(tmp_path / "faces.csv", ["frame", *columns], rows)
    return read_face_annotations(tmp_path / "faces.csv")


def test_landmark_depth_origin_and_sign_are_normalised(tmp_path, portrait, finder):
    points = finder.find_faces(portrait)[0].landmarks
    flipped_depth = points * [1, 1, -1] + [0, 0, 300]

    annotations = write_and_read_annotations(
        tmp_path, POINT_COLUMNS, [0, *points.ravel()], [5, *flipped_depth.ravel()]
    )

    for frame in (0, 5):
        expected = points - [0, 0, points[:, 2].mean()]
        np.testing.assert_allclose(
            annotations.get_face(frame, portrait, finder).landmarks, expected, atol=1e-3
        )


def test_box_selects_face_and_empty_rows_have_none(tmp_path, portrait, finder):
    face = finder.find_faces(portrait)[0]
    shift = np.array([portrait.shape[1], 0])
    box = [*face.centre + shift - face.size / 2, *face.centre + shift + face.size / 2]
    two_face_image = np.hstack([portrait, portrait])

    annotations = write_and_read_annotations(tmp_path, BOX_COLUMNS, [0, *box], [1, 0, 0, 0, 0], [2])

    np.testing.assert_allclose(
        annotations.get_face(0, two_face_image, finder).centre, face.centre + shift, atol=0.05 * face.size
    )
    assert [annotations.get_face(frame, two_face_image, finder) for frame in (1, 2, 3)] == [None] * 3


@pytest.mark.parametrize(
    ("columns", "row", "message"),
    [
        (BOX_COLUMNS, [0.5, 0, 0, 9, 9], "row 2: frame must be"),
        (BOX_COLUMNS, [0, 0.1, 0.1, 0.9, 0.9], "row 2: .* in pixels"),
        (BOX_COLUMNS, [0, 50, 50, 40, 40], "row 2: the box is empty"),
        (BOX_COLUMNS, [0, 1, 1, 90, None], "row 2: a coordinate is missing"),
        (POINT_COLUMNS, [0, *np.linspace(0, 1, 204)], "row 2: .* in pixels"),
        (["x0", "y0"], [0, 1, 1], "no column named 'z0'"),
    ],
)
def test_invalid_annotation_error_names_row_and_cause(tmp_path, columns, row, message):
    with pytest.raises(DataError, match=message):
        write_and_read_annotations(tmp_path, columns, row)
