import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facevouch.data.table import read_table, write_table
from facevouch.errors import DataError

CANONICAL_CSV = "path,attack_type,score\na.mp4,,0.25\nb é.mp4,print,-1.5\n"


def write_and_read_table(tmp_path, content, required=("path", "score")):
    file = tmp_path / "table.csv"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(file, required)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV,
        CANONICAL_CSV.encode("utf-8-sig"),
        CANONICAL_CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CANONICAL_CSV.replace("\n", "\r"),
        CANONICAL_CSV.replace(",", " , "),
        "sep=;\npath;attack_type;score\na.mp4;;0,25\nb é.mp4;print;-1,5",
        'Scores, "final;;\n\nPATH;Attack Type;Score;;\na.mp4;;2,5E-1;;\n;;;;\nb é.mp4;print;-1,5;;\n\n',
        ',path,attack_type,score\n0,"a.mp4","","0,25"\n1,b é.mp4,print,\N{MINUS SIGN}1.5\n',
    ],
)
def test_spreadsheet_dialects_parse_identically(tmp_path, content):
    table = write_and_read_table(tmp_path, content)

    assert table.get_column("path") == ["a.mp4", "b é.mp4"]
    assert table.get_column("attack_type") == ["", "print"]
    assert table.parse_numbers("score").tolist() == [0.25, -1.5]


def test_row_numbers_match_spreadsheet(tmp_path):
    assert write_and_read_table(tmp_path, 'Title\npath,score\n"two\nlines",1\n\nb,2\n').row_numbers == [3, 5]


def test_missing_number_is_nan(tmp_path):
    assert np.isnan(
        write_and_read_table(tmp_path, "path,score\na,\nb,#N/A\nc,NaN\nd\n").parse_numbers("score")
    ).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column named 'path' or 'score'"),
        ("path,label\na,live\n", "no column named 'score'"),
        ("path,score\n", "no rows"),
        ("path,score,Score\na,1,2\n", "two columns named 'score'"),
        ("path,score\na,1\nb,0,5\n", "row 3: there are more cells"),
        ('path,score\na,1\n"b,2\nc,3\n', "row 3: a quote"),
        ("path,score\na,1\nb,high\n", "row 3: score 'high' is not a number"),
        ('path,score\na,987\nb,"1,234"\n', "row 3: .* thousands"),
        ("path;score\na;0,5\nb;1.234\n", "row 3: .* thousands"),
        (CANONICAL_CSV.encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_invalid_table_error_names_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        write_and_read_table(tmp_path, content).parse_numbers("score")


def test_writer_escapes_formulas_but_not_numbers(tmp_path):
    write_table(tmp_path / "t.csv", ["=a"], [["=1+1"], ["@x"], ["-1+cmd"], ["\t=1"], ["-0.5"], [-2.0]])

    written = [cell for (cell,) in csv.reader((tmp_path / "t.csv").read_text().splitlines())]

    assert written == ["'=a", "'=1+1", "'@x", "'-1+cmd", "'\t=1", "-0.5", "-2.0"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.text("'\"=+-@,;|\t\r\n 1.eaé").map(str.rstrip), min_size=1, max_size=5))
def test_text_round_trips(tmp_path_factory, cells):
    file = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_table(file, ["text", "number"], [(cell, 0.1 + 0.2) for cell in cells])

    table = read_table(file, ["text"])

    assert table.get_column("text") == cells
    assert set(table.parse_numbers("number")) == {0.1 + 0.2}
