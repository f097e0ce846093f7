"""Languages, and whether their strings fit a small viewport."""

import numpy as np
import pytest

from tests.service.browser.page_driver import LANDSCAPE, PORTRAIT

pytestmark = pytest.mark.browser

# Renders every prompt with every hint, and every screen, in every language.
MEASURE = """(async () => {
    const { catalogue } = await import("./component/config.js");
    const [overflowing, previews] = [[], new Set()];
    const check = (name, mustNotScroll) => {
        const { scrollWidth, scrollHeight } = document.documentElement;
        const isOverflowing = (part) => part.scrollHeight > part.clientHeight + 8;
        const isTooTall = scrollHeight > innerHeight || ["#title", "#text"].map(query).some(isOverflowing);
        if (scrollWidth > innerWidth || (mustNotScroll && isTooTall)) overflowing.push(name);
    };
    for (const [language, { prompts, reasons, screens }] of Object.entries(catalogue)) {
        view.setSession({ language });
        const hints = Object.keys(reasons).slice(0, Object.keys(reasons).indexOf("too_few_frames") + 1);
        view.showCamera({ mirrored: false });
        for (const prompt in prompts) for (const reason of [null, ...hints]) {
            view.showStep({ prompt, reason, progress: 0, totalMoves: prompt === "position" ? 0 : 6 });
            check(`${prompts[prompt]}: ${reasons[reason]}`, true);
            const { x, y, width, height } = query("#preview").getBoundingClientRect();
            previews.add(JSON.stringify([x, y, width, height]));
        }
        for (const screen in screens) {
            view.showScreen(screen, { label: "again", secondary: { label: "use_phone" } });
            check(`${language}: ${screen}`, false);
        }
    }
    return [overflowing, [...previews].map((box) => JSON.parse(box))];
})()"""


def test_text_fits_both_orientations_at_double_size_and_preview_does_not_move(page, also_in_firefox):
    page.open_page()
    page.run("createView().then((created) => void (window.view = created))")
    page.run("query('#preview').style.setProperty('--aspect', 3 / 4)")
    for size in (PORTRAIT, LANDSCAPE):
        page.tab.resize(*size)
        for text in ("100%", "200%"):
            page.run(f"document.documentElement.style.fontSize = '{text}'")
            overflows, previews = page.run(MEASURE)
            assert overflows == [], (size, text)
            assert np.ptp(previews, axis=0).max() < 0.1, (size, text)  # Firefox rounds to 1/60 pixel
            assert min(previews[0][2:]) >= 170


def test_session_language_takes_precedence_over_browser_language(page):
    page.tab.preload("Object.defineProperty(navigator, 'languages', { value: ['ja', 'es-MX', 'en'] })")
    cases = ((None, "es", "Empezar"), ("de-AT", "de", "Starten"), ("pt", "es", "Volver"))
    for session_language, language, word in cases:
        page.tab.navigate(page.create_link(language=session_language))  # only the fragment changes
        page.wait_for_screen("start", word)
        assert page.run("document.documentElement.lang") == language
