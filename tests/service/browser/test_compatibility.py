"""An old browser is told that it is too old, whichever built-in or syntax it lacks."""

import pytest

pytestmark = pytest.mark.browser

# Safari added all of these in version 15.4.
REMOVE_BUILT_INS = """
delete HTMLVideoElement.prototype.requestVideoFrameCallback;
delete Object.hasOwn;
delete Array.prototype.at;
delete AbortSignal.prototype.reason;
delete window.reportError;
delete window.structuredClone;
"""


def test_browser_without_recent_built_ins_gets_the_message_and_the_return_link(page):
    page.tab.preload(REMOVE_BUILT_INS)

    page.tab.navigate(page.create_link())

    page.wait_for_screen("old_browser", "This browser cannot run the check", "Go back")
    assert page.has_return_link()


def test_browser_that_cannot_parse_the_main_module_gets_the_message(page):
    page.tab.preload(REMOVE_BUILT_INS)
    page.proxy.invalid_script = "/static/component/hints.js"

    page.tab.navigate(page.create_link())

    page.wait_for("document.body.innerText", lambda text: "This browser cannot run the check" in text)
    assert "SyntaxError" in page.wait_for("pageErrors.join()")
