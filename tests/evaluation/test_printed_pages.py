"""Every page in real Chromium: on A4 paper, on a phone, and with a dark theme.

Each page's PDF and screenshots are kept in the test's temporary directory (see pytest's `--basetemp`).
"""

import io
import shutil
import subprocess
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from facevouch import Verifier
from facevouch.data.liveness.manifest import write_manifest
from facevouch.data.recognition.pairs import Pairs
from facevouch.data.table import write_table
from facevouch.evaluation.output import save_report
from facevouch.evaluation.recognition.summary import summarise_pairs
from facevouch.explain.page import explain
from tests.clip_fixtures import samples  # noqa: F401
from tests.support import get_real_video_path, load_impostor_portrait
from tests.training.commands import run_cli

pytestmark = pytest.mark.browser

PHONE_VIEWPORT = {"width": 390, "height": 844}


def write_liveness_page(directory, request):
    """With long names, large counts, a long table of groups, and samples that got no score."""
    rng, attack_types = np.random.default_rng(0), ("", "print", "replay_on_a_high_definition_tablet", "latex")
    rows = []
    for index in range(12_000):
        attack_type, failed = attack_types[index % 4], index % 4 == 3 or index % 50 == 0
        score = None if failed else rng.normal(0.35 if attack_type else 0.7, 0.12)
        path = f"site_{index % 3}/a_rather_long_folder_name/and_a_long_file_name_{index}.mp4"
        reason = ("unreadable" if index < 8 else "no_face") * failed
        rows.append(
            (path, "attack" if attack_type else "live", score, attack_type, f"person {index // 400}", reason)
        )
    write_table(directory / "s.csv", ("path", "label", "score", "attack_type", "subject", "reasons"), rows)
    run_cli("report", directory / "s.csv", "--threshold", 0.5, "--out", directory)


def write_recognition_page(directory, request):
    rng = np.random.default_rng(0)
    same, masked = np.arange(20_000) % 2 == 0, rng.random(40_000) < 0.5
    pairs = Pairs([], np.arange(40_000).reshape(-1, 2), same, np.arange(20_000) // 2000)
    summary = summarise_pairs(
        pairs, rng.normal(0.1 + 0.4 * same, 0.12), masked, (0.34350264, 0.34350264, 0.43841078)
    )
    save_report(directory, summary | {"mirror": False}, "recognition.html", charts={})


def write_adapt_page(directory, request):
    """The shipped model, adapted to inverted labels."""
    clips = request.getfixturevalue("samples")
    write_manifest(directory / "m.csv", [replace(clip, live=not clip.live) for clip in clips])
    run_cli("adapt", directory / "m.csv", "--far=10%", "--out", directory / "model")
    shutil.copy(directory / "model/report.html", directory)


def write_explain_page(directory, request):
    _, html = explain(Verifier(), get_real_video_path(), "selfie.mp4", reference=load_impostor_portrait())
    (directory / "report.html").write_text(html, encoding="utf-8")


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium")
    assert path, "Chromium is not on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(
    scope="module", params=[write_liveness_page, write_recognition_page, write_adapt_page, write_explain_page]
)
def directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param.__name__)
    request.param(directory, request)
    return directory


@pytest.fixture
def page(chromium, directory):
    with chromium.new_page(viewport=PHONE_VIEWPORT) as page:
        page.goto((directory / "report.html").as_uri())
        yield page


def test_pdf_contains_every_cell_and_headline(page, directory):
    lines = "cell => [...cell.childNodes].map(node => node.textContent)"
    texts = page.locator("th, td, .cards > div, .lead").evaluate_all(f"cells => cells.flatMap({lines})")
    page.pdf(path=directory / "page.pdf", format="A4")

    printed = subprocess.check_output(["pdftotext", "-raw", directory / "page.pdf", "-"], text=True)

    pdf_text = "".join(printed.split())  # a cell may wrap anywhere
    expected = Counter(filter(None, ("".join(text.split()) for text in texts)))
    assert len(expected) > 5
    assert [text for text, count in expected.items() if pdf_text.count(text) < count] == []


def test_phone_viewport_shows_every_headline_and_clips_no_cell(page, directory):
    page.screenshot(path=directory / "phone.png", full_page=True)
    boxes = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    headlines = page.locator(".cards strong, .lead").evaluate_all(boxes)
    cells = page.locator("td, td *").evaluate_all(boxes)

    assert len(headlines) >= 3
    assert all(box["width"] and box["bottom"] <= PHONE_VIEWPORT["height"] for box in headlines)
    assert all(box["left"] >= 0 and box["right"] <= PHONE_VIEWPORT["width"] for box in headlines + cells)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


def test_page_follows_the_dark_colour_scheme(page, directory):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 1100, "height": 800})

    screenshot = Image.open(io.BytesIO(page.screenshot(path=directory / "dark.png", full_page=True)))

    darkest, median, lightest = np.percentile(screenshot.convert("L"), [1, 50, 99.8])
    assert darkest <= median < 40 < 180 < lightest
