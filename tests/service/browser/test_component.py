"""The <facevouch-capture> element on another origin than the service's, and the two examples."""

import json
import shutil
from pathlib import Path

import pytest

from facevouch.reasons import Reason
from tests.service.browser.node_packages import install_packages, run_npm
from tests.service.fakes import ATTACK, PHOTO

pytestmark = pytest.mark.browser

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples" / "capture"


def open_site(page, attributes=""):
    """Open a page of the site with the element, under the policy that the manual gives and hostile styles."""
    origin = page.proxy.origin
    policy = f"default-src {origin} {origin.replace('http', 'ws')}; style-src {origin} 'nonce-site'"
    html = f"""<!doctype html><meta http-equiv="Content-Security-Policy" content="{policy}">
        <link rel="icon" href="{page.service_url}/static/base.css">
        <style nonce="site">body {{ margin: 0 }} button, p, svg {{ display: none }}</style>
        <script type="module" src="{page.service_url}/static/facevouch-capture.js"></script>
        <body data-state="site"><facevouch-capture {attributes}></facevouch-capture>"""
    page.site.routes["/sign-in"] = lambda: ("text/html", html)
    page.tab.navigate(f"{page.site.origin}/sign-in")


def open_example(page, directory):
    """Serve the example in `directory`, with the two routes of its backend."""

    def start_session():
        page.create_link(PHOTO, return_url=None)
        return "application/json", json.dumps({"token": page.token})

    def finish_session():
        result = page.client.delete(page.session).json()["result"]
        return "application/json", json.dumps({"signedIn": bool(result and result["decision"] == "accept")})

    html = (directory / "index.html").read_text(encoding="utf-8")
    page.site.routes |= {
        "/example": lambda: ("text/html", html.replace("https://face.example.com", page.service_url)),
        "/bundle.js": lambda: ("text/javascript", (directory / "bundle.js").read_text(encoding="utf-8")),
        "/face/start": start_session,
        "/face/finish": finish_session,
    }
    page.tab.navigate(f"{page.site.origin}/example")


def test_element_emits_its_events_and_does_not_navigate(page, scripted_verifier, also_in_firefox):
    page.create_link(PHOTO)
    open_site(page, f'token="{page.token}"')
    page.wait_for_screen("start")
    scripted_verifier.set_step("left", Reason.TOO_DARK, progress=0.25, completed_moves=1, total_moves=4)
    page.start_capture()
    scripted_verifier.set_retry(Reason.NO_MOVE)
    page.wait_for_screen("retry")
    scripted_verifier.set_verdict()
    page.press_button()
    page.wait_for_screen("decided")

    step = {
        "prompt": "left",
        "guidance": ["too_dark"],
        "progress": 0.25,
        "completedMoves": 1,
        "totalMoves": 4,
    }
    assert page.get_events("step")[0] == step
    assert page.get_events("retry") == [{"reasons": ["no_move"], "triesLeft": 2}]
    assert page.get_events("end") == [{"status": "decided", "wasPending": True}]
    assert page.has_return_link()
    page.run(
        "new Promise((resolve) => setTimeout(resolve, 1700))"
    )  # exceeds the hosted page's redirect delay
    assert page.run("location.pathname") == "/sign-in"
    assert page.read_session()["result"]["decision"] == "accept"


def test_element_waits_for_a_token_and_releases_the_camera_when_changed_or_removed(page):
    open_site(page, 'language="fr" no-handoff closable')
    page.wait_for_screen("loading")
    for disrupt in ("getElement().token = 'other'", "getElement().remove()"):
        page.create_link(return_url=None)
        page.run(f"getElement().token = {page.token!r}")
        assert "téléphone" not in page.wait_for_screen("start", "Commencer")
        page.press_button("#back")
        page.start_capture()
        page.run(disrupt)
        page.wait_for("tracks.every((track) => track.readyState === 'ended')")
        page.client.wait_for_active_count(0)
    assert len(page.get_events("close")) == 2
    assert page.get_events("error") == []
    assert page.run("pageErrors") == []


def test_property_that_was_set_before_the_definition_takes_effect(page):
    page.create_link()
    page.tab.navigate(page.return_url)
    page.run(f"""void Object.assign(
        document.body.appendChild(document.createElement("facevouch-capture")), {{ token: {page.token!r} }}
    )""")
    page.run(f"void import('{page.service_url}/static/facevouch-capture.js')")
    page.wait_for_screen("start")


def test_plain_example_signs_in(page, scripted_verifier):
    open_example(page, EXAMPLES_DIRECTORY / "plain")
    page.wait_for_screen("start")
    scripted_verifier.set_verdict()
    page.press_button()
    page.wait_for_screen("decided", "You are signed in")


def test_react_example_compiles_and_signs_in(page, scripted_verifier, tmp_path):
    directory = shutil.copytree(EXAMPLES_DIRECTORY / "react", tmp_path / "react")
    (directory / "facevouch-capture.d.ts").write_bytes(
        page.client.get("/static/facevouch-capture.d.ts").content
    )
    install_packages(directory)
    build = run_npm(directory, "run", "build")
    assert build.returncode == 0, build.stdout + build.stderr

    open_example(page, directory)
    for set_verdict, outcome in (
        (lambda: scripted_verifier.set_verdict(ATTACK), "You are not signed in"),
        (scripted_verifier.set_verdict, "You are signed in"),
    ):
        page.press_button("main > button")
        page.wait_for_screen("start")
        set_verdict()
        page.press_button()
        page.wait_for_screen(None, outcome)

    (directory / "misuse.ts").write_text(
        'document.body.addEventListener("facevouch-end", ({ detail }) => detail.decision);', encoding="utf-8"
    )
    assert "'decision' does not exist" in run_npm(directory, "run", "build").stdout
