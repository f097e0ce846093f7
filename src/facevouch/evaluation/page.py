"""Self-contained HTML pages: one file, with no script and no external asset."""

import base64
import io
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image

from facevouch.evaluation.formatting import format_error_counts, format_hter_change, format_percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure  # slow to import, and some pages have no chart


def render_page(template: str, package: str = "facevouch.evaluation", **context: Any) -> str:
    """Render `template`, from the `templates` directory of `package`, with the variables `context`."""
    loaders = [PackageLoader(package), PackageLoader("facevouch.evaluation")]
    environment = Environment(
        loader=ChoiceLoader(loaders),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": format_percent, "chart": encode_chart, "picture": encode_image}
    environment.globals.update(format_error_counts=format_error_counts, format_hter_change=format_hter_change)
    return environment.get_template(template).render(context)


def encode_chart(figure: "Figure") -> str:
    """Return `figure` as an SVG data URL."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return _build_data_url("image/svg+xml", svg)


def encode_image(image: np.ndarray) -> str:
    """Return `image`, RGB uint8 (H, W, 3), as a JPEG data URL."""
    jpeg = io.BytesIO()
    Image.fromarray(image).save(jpeg, "JPEG", quality=88)
    return _build_data_url("image/jpeg", jpeg)


def _build_data_url(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
