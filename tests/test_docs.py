import pkgutil
import re
import shutil
import sys
import time
import tomllib
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

import facevouch
from facevouch import errors
from facevouch.card import ClipSpec, FaceSpec, LivenessCard, MotionCard, RecognitionCard
from facevouch.data.liveness.landmark_files import read_face_annotations
from facevouch.media.source import open_media
from facevouch.reasons import Reason
from tests.support import get_real_video_path, load_impostor_portrait

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src" / "facevouch"
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def collect_examples(page):
    """Return each Python example of `page` with its expected output, identified by its heading."""
    return [
        pytest.param(code, expected_output, id=section.partition("\n")[0])
        for section in re.split(r"^#+ ", read_page(page), flags=re.M)
        for code, expected_output in re.findall(
            r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", section, re.DOTALL
        )
    ]


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Change to a directory that holds the files that the manual's examples name."""
    monkeypatch.chdir(tmp_path)
    for name in ("selfie.mp4", "selfie.mov"):
        shutil.copy(get_real_video_path(), name)
    with open_media(get_real_video_path()) as source:
        Image.fromarray(next(source.read([30]))).save("id.jpg")
    Image.fromarray(load_impostor_portrait()).save("impostor.jpg")
    Image.new("RGB", (320, 240), "grey").save("wall.jpg")


@pytest.fixture
def run_example(example_files):
    """Return a function that runs a page's first Python example and returns its namespace."""

    def run(page, **namespace):
        exec(re.search(r"```python\n(.*?)```", read_page(page), re.DOTALL)[1], namespace)
        return namespace

    return run


def test_readme_example_accepts(run_example, capsys):
    run_example("README.md")
    assert capsys.readouterr().out == "accept\n"


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    ("code", "expected_output"),
    [
        *collect_examples("docs/api.md"),
        *collect_examples("docs/people.md"),
        *collect_examples("docs/migrating.md"),
    ],
)
def test_api_example_prints_the_documented_output(verifier, capsys, code, expected_output):
    exec(code, {"verifier": verifier})
    assert expected_output, "the example has no output block"
    assert capsys.readouterr().out == expected_output


def test_media_example_reads_frames(run_example):
    namespace = run_example("docs/media.md")
    assert len(namespace["frames"]) == len(namespace["indices"]) > 1


def test_landmarks_example_round_trips(run_example):
    landmarks = np.random.default_rng(0).uniform(0, 100, (2, 68, 3))
    run_example("docs/data.md", landmarks=landmarks)
    stored = read_face_annotations(Path("marks/live/a.mp4.csv")).frames[1].landmarks
    np.testing.assert_allclose(stored[:, :2], landmarks[1, :, :2], rtol=1e-6)


def test_api_reference_covers_the_top_level_names():
    documented = re.findall(r"^::: facevouch\.(\w+)$", read_page("docs/reference.md"), re.M)
    assert "errors" in documented
    assert set(facevouch.__all__) - set(vars(errors)) <= set(documented)


def test_every_reason_is_documented():
    rows = re.findall(
        r"^\| `([a-z_]+)` \| (?:retry|attack|mismatch|reject|any)", read_page("docs/verdicts.md"), re.M
    )
    assert set(rows) == set(Reason)


def test_every_error_is_documented():
    rows = re.findall(r"^\| `(\w+Error)` \|", read_page("docs/api.md"), re.M)
    assert {*rows, "FacevouchError"} == {name for name in vars(errors) if name.endswith("Error")}


@pytest.mark.parametrize("schema", [LivenessCard, MotionCard, RecognitionCard, ClipSpec, FaceSpec])
def test_every_key_of_a_card_is_documented(schema):
    assert set(schema.model_fields) <= set(re.findall(r"`(\w+)`", read_page("docs/models.md")))


def test_architecture_page_matches_the_import_contracts():
    page, contracts = read_page("docs/architecture.md"), tomllib.loads(read_page("pyproject.toml"))
    contracts = contracts["tool"]["importlinter"]["contracts"]
    assert [contract["name"] for contract in contracts if f"| {contract['name']} |" not in page] == []

    table = re.search(r"\| Layer \| Job \|\n.*?\n(.*?)\n\n", page, re.DOTALL)[1]
    documented_layers = [set(re.findall(r"`(\w+)", row.split("|")[1])) for row in table.splitlines()]
    assert documented_layers == [set(layer.split(" | ")) for layer in reversed(contracts[0]["layers"])]


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_documented_source_paths_exist(page):
    paths = re.findall(r"(?:`|python )([\w/]+\.py)\b", read_page(page))
    assert [path for path in paths if not (PACKAGE / path).exists() and not (ROOT / path).exists()] == []


def test_documented_dotted_names_exist():
    names = {
        name for page in MANUAL for name in re.findall(r"`(facevouch(?:\.\w+){2,})[`(]", read_page(page))
    }
    assert "facevouch.decision.rules.decide" in names
    for name in names:
        pkgutil.resolve_name(name)


def test_site_has_no_link_to_a_parent_directory():
    """Such a link is broken on the site, and its build does not report it."""
    assert [page.name for page in MANUAL if "](../" in read_page(page)] == []


@pytest.mark.parametrize("page", sorted(path.name for path in ROOT.glob("*.md")))
def test_links_outside_the_site_resolve(page):
    """The site's build checks the links under docs/, but does not include the top-level pages."""
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(path or page), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_webcam_loop_gives_a_verdict(run_example, monkeypatch, capsys):
    with open_media(get_real_video_path()) as source:
        frames = [(True, frame[..., ::-1]) for frame in source.read([0])] * 70
    camera, previews = SimpleNamespace(read=iter([*frames, (False, None)]).__next__), []
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: camera)
    monkeypatch.setattr(cv2, "imshow", lambda _, preview: previews.append(preview))
    monkeypatch.setattr(cv2, "waitKey", lambda _: -1)
    monkeypatch.setitem(
        sys.modules, "time", SimpleNamespace(**vars(time) | {"monotonic": count(0, 0.2).__next__})
    )

    run_example("docs/capture.md")

    assert capsys.readouterr().out == "retry no_move\n"
    assert len(previews) == 70
