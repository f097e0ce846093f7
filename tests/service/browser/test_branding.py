"""The operator's name, logo, colour and language on the page."""

import json

import pytest
from PIL import Image

from tests.service.harness import run_service

pytestmark = pytest.mark.browser


def test_brand_and_added_language_are_displayed_as_text(page, scripted_verifier, tmp_path):
    Image.new("RGB", (40, 20), "navy").save(logo_path := tmp_path / "logo.png")
    (tmp_path / "pt-BR.json").write_text(
        json.dumps({"labels": {"start": "<i>Começar</i>"}}), encoding="utf-8"
    )
    settings = {"brand_name": "<b>A&B $&", "brand_colour": "#ffd400", "brand_logo": logo_path}
    with run_service(scripted_verifier, languages=tmp_path, **settings) as page.client:
        page.create_link(language="pt_BR")
        page.tab.navigate(f"{page.client.base_url.join('/capture')}#{page.token}")
        page.wait_for_screen("start", "<i>Começar</i>", "Pictures go to <b>A&B $& to check")
        assert page.run("document.documentElement.lang") == "pt-br"
        assert page.wait_for("query('#brand img').naturalWidth") == 40
        colours = page.run("(it => [it.backgroundColor, it.color])(getComputedStyle(query('#action')))")
        assert colours == ["rgb(255, 212, 0)", "rgb(0, 0, 0)"]
