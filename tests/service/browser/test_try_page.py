"""The try-it page."""

import re

import pytest

from tests.service.fakes import ATTACK, DARK, FACELESS_PHOTO, LIVE, PHOTO, make_video
from tests.service.harness import API_KEY

pytestmark = pytest.mark.browser

CARDS = "[...document.querySelectorAll('article')].reverse().map((a) => [a.dataset.state, a.innerText])"
DROP = """((selector, files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.querySelector(selector).dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
})"""


@pytest.fixture
def try_page(page):
    page.tab.navigate(str(page.client.base_url))
    return page


def drop_files(try_page, files, on="body"):
    try_page.run(f"{DROP}({on!r}, {[[name, list(content)] for name, content in files.items()]})")


def enter_api_key(try_page, key):
    try_page.wait_for(
        "document.activeElement.type === 'password' && document.activeElement.checkVisibility()"
    )
    try_page.tab.press(*key, "Enter")


def wait_for_cards(try_page, *states):
    cards = try_page.wait_for(CARDS, lambda cards: tuple(state for state, _ in cards) == states)
    try_page.wait_for_screen(None)
    return [text for _, text in cards]


def test_wrong_api_key_is_reported_and_every_file_gets_a_card(try_page, tmp_path):
    (file := tmp_path / "<b>x.webm").write_bytes(LIVE)
    try_page.tab.choose_files("#media [type=file]", [file])
    drop_files(try_page, {"screen.webm": ATTACK, "dark.webm": DARK})
    drop_files(try_page, {"notes.txt": b"?"})
    wait_for_cards(try_page, "checking", "waiting", "waiting", "waiting")
    enter_api_key(try_page, "wrong")
    try_page.wait_for_screen(None, "That key is wrong")
    enter_api_key(try_page, API_KEY)
    live, attack, dark, unreadable = wait_for_cards(try_page, "live", "attack", "retry", "error")
    assert "<b>x.webm" in live
    assert try_page.run("document.querySelectorAll('.bar.passed').length") == 4
    assert "a screen" in attack
    assert "too dark" in dark
    assert unreadable.count("notes.txt") == 2  # in the heading, and in the service's sentence

    (file := tmp_path / "long.mp4").write_bytes(bytes(1_100_000))
    try_page.tab.choose_files("#media [type=file]", [file])
    assert "limit of 1 MB" in wait_for_cards(try_page, "live", "attack", "retry", "error", "error")[-1]


def test_dropped_directory_is_named_as_such(try_page, tmp_path, only_in_chromium):
    (directory := tmp_path / "selfies").mkdir()
    try_page.tab.drop_paths([directory])
    (card,) = wait_for_cards(try_page, "error")
    assert "selfies" in card
    assert "This is a folder" in card


def test_reference_switches_from_check_to_verify(try_page, scripted_verifier):
    drop_files(try_page, {"id.png": PHOTO, "other.png": FACELESS_PHOTO}, on="#reference")
    try_page.wait_for_screen(None, "compared with id.png", "Not used: other.png")
    drop_files(try_page, {"a.webm": LIVE, "b.webm": ATTACK})
    enter_api_key(try_page, API_KEY)
    try_page.press_button("#reference button")
    try_page.wait_for_screen(None, "only liveness")
    drop_files(try_page, {"c.webm": LIVE})
    accepted, _, alone = wait_for_cards(try_page, "accept", "reject", "live")
    assert "a.webm against id.png" in accepted
    assert f"threshold {scripted_verifier.match_threshold:.3f}" in accepted.partition("Match")[2]
    assert "Match" not in alone


def test_card_shows_the_deciding_rule_with_its_own_score_and_threshold(try_page, scripted_verifier):
    scripted_verifier.is_close_up = True
    drop_files(try_page, {"close-up.webm": make_video(150)})
    enter_api_key(try_page, API_KEY)
    (close_up,) = wait_for_cards(try_page, "retry")
    assert re.search(
        r"Decided by: Appearance of a close-up failed: score 0\.5\d\d, threshold 0\.620", close_up
    )
    assert try_page.run("document.querySelectorAll('.bar.passed').length") == 0

    scripted_verifier.is_close_up, scripted_verifier.motion_score = False, 0.25
    drop_files(try_page, {"id.png": PHOTO}, on="#reference")
    drop_files(try_page, {"static.webm": LIVE})
    _, static = wait_for_cards(try_page, "retry", "retry")
    assert "Decided by: Motion failed: score 0.250, threshold 0.500" in static
    assert "Appearance passed: score 0.9" in static


def test_guided_capture_shows_its_verdict_and_can_be_closed(try_page, scripted_verifier):
    drop_files(try_page, {"id.png": PHOTO}, on="#reference")
    try_page.press_button("#guided")
    enter_api_key(try_page, API_KEY)
    try_page.press_button("dialog > button")
    assert "closed" in wait_for_cards(try_page, "unfinished")[0]

    try_page.press_button("#guided")
    try_page.wait_for_screen("start")
    scripted_verifier.set_step("left")
    try_page.press_button()
    try_page.wait_for_screen("capturing", "Turn your head left")
    scripted_verifier.set_verdict()
    wait_for_cards(try_page, "unfinished", "accept")
    assert scripted_verifier.challenge
