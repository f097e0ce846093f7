"""axe-core finds no violation on any screen."""

import pytest

from tests.service.browser.node_packages import install_packages
from tests.service.fakes import LIVE
from tests.service.harness import API_KEY

pytestmark = pytest.mark.browser

RUN_AXE = """axe.run({ resultTypes: ["violations"], rules: { "target-size": { enabled: true } } }).then(
    ({ violations }) => violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`))
)"""
SCREEN_OPTIONS = """{
    label: "again", secondary: { label: "use_phone" }, mirrored: false, offersCameras: true,
    qrCode: ["10", "01"]
}"""


@pytest.fixture(scope="module")
def axe_script(tmp_path_factory):
    directory = tmp_path_factory.mktemp("axe")
    install_packages(directory, "axe-core@4")
    return (directory / "node_modules" / "axe-core" / "axe.min.js").read_text(encoding="utf-8")


@pytest.mark.parametrize("colour_scheme", ["light", "dark"])
def test_every_screen_has_no_violation(page, axe_script, colour_scheme, only_in_chromium):
    page.tab.preload(axe_script)
    page.tab.set_colour_scheme(colour_scheme)
    page.open_page()
    violations = {"first": page.run(RUN_AXE)}
    screens = page.run(
        "createView(2).then((created) => Object.keys((window.view = created).messages.screens))"
    )
    for screen in screens:
        page.run(f"view.showScreen({screen!r}, {SCREEN_OPTIONS})")
        violations[screen] = page.run(RUN_AXE)
    page.run("view.showCamera({ mirrored: false })")
    page.run(
        "view.showStep({ prompt: 'up', reason: 'too_dark', progress: 0.3, completedMoves: 1, totalMoves: 4 })"
    )
    violations["capturing"] = page.run(RUN_AXE)
    assert len(violations) > 40
    assert {screen: found for screen, found in violations.items() if found} == {}

    page.run("query('#stop').textContent = ''")  # proves that axe sees into the shadow DOM
    assert page.run(RUN_AXE)[0].startswith("button-name")


def test_try_page_has_no_violation(page, axe_script, tmp_path):
    page.tab.preload(axe_script)
    page.tab.navigate(str(page.client.base_url))
    (file := tmp_path / "selfie.webm").write_bytes(LIVE)
    page.tab.choose_files("#media [type=file]", [file])
    page.wait_for_screen(None, "API key")
    assert page.run(RUN_AXE) == []
    page.tab.press(*API_KEY, "Enter")
    page.wait_for_screen(None, "Decided by")
    assert page.run(RUN_AXE) == []
