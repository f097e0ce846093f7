"""Resolving a CSV cell. No test here opens a file system."""

import pytest

from facevouch.batch.locations import RemoteLocation, parse_location, resolve_path


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("a.mp4", RemoteLocation("s3://bucket", "/lists/a.mp4", "region=x")),
        ("../a b%20.mp4", RemoteLocation("s3://bucket", "/a b%20.mp4", "region=x")),
        ("/videos/a.mp4", RemoteLocation("s3://bucket", "/videos/a.mp4", "region=x")),
        ("s3://bucket/a.mp4", RemoteLocation("s3://bucket", "/a.mp4", "region=x")),
        ("s3://other/a?endpoint_override=x", RemoteLocation("s3://other", "/a?endpoint_override=x")),
    ],
)
def test_cell_inherits_the_options_of_its_bucket_and_sets_none(cell, expected):
    assert resolve_path(parse_location("s3://bucket/lists/?region=x"), cell) == expected


def test_file_uri_is_a_local_path(tmp_path):
    assert parse_location((tmp_path / "a b").as_uri()) == parse_location(str(tmp_path / "a b"))
