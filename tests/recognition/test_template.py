import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facevouch.errors import TemplateError
from facevouch.recognition.template import Template, is_template

VERSION_1 = Path(__file__).parent / "fixtures" / "version_1.template"
STORED = VERSION_1.read_bytes()


def append_checksum(body):
    return body + struct.pack("<I", zlib.crc32(body))


def test_a_version_1_template_still_opens():
    template = Template.load(VERSION_1)

    assert template.vector.tolist() == [0.5, -0.5, 0.5, 0, 0, 0, 0, -0.5]
    assert (template.masked, template.model) == (True, "0123456789abcdef" * 4)


def test_saved_template_is_detected_by_content_and_round_trips(tmp_path):
    Template(np.array([0.6, 0.8]), False, "a" * 64).save(tmp_path / "me.jpg")
    (tmp_path / "photo.template").write_bytes(b"\xff\xd8\xff")

    template = Template.load(tmp_path / "me.jpg")

    assert (template.vector.tolist(), template.masked) == (pytest.approx([0.6, 0.8]), False)
    assert "0.6" not in repr(template)
    assert all(map(is_template, [tmp_path / "me.jpg", str(tmp_path / "me.jpg"), STORED]))
    others = [tmp_path / "photo.template", tmp_path, tmp_path / "absent", "\0", "n" * 5000, b"", np.zeros(3)]
    assert not any(map(is_template, others))


def test_every_truncation_and_bit_flip_is_rejected():
    truncated = [STORED[:length] for length in range(len(STORED))]
    flips = [(int.from_bytes(STORED) ^ 1 << bit).to_bytes(len(STORED)) for bit in range(8 * len(STORED))]
    for damaged in truncated + flips:
        with pytest.raises(TemplateError):
            Template.from_bytes(damaged)


@pytest.mark.parametrize("vector", [[], [0, 0], [3, 4], [np.nan, 1], [3e38, 3e38]])
def test_vector_that_is_not_unit_length_is_rejected(vector):
    with pytest.raises(TemplateError, match="unit length"):
        Template.from_bytes(append_checksum(STORED[:75] + np.array(vector, "<f4").tobytes()))


@given(st.integers(8, len(STORED)), st.binary(max_size=100))
def test_garbage_under_a_good_checksum_never_crashes(kept, garbage):
    with suppress(TemplateError):
        template = Template.from_bytes(append_checksum(STORED[:kept] + garbage))
        assert np.linalg.norm(template.vector) == pytest.approx(1, abs=1e-3)


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(TemplateError, match="Upgrade"):
        Template.from_bytes(append_checksum(STORED[:8] + struct.pack("<H", 2) + STORED[10:-4]))
