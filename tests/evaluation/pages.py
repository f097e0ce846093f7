"""Reading a report's page in tests."""

import html
import re


def extract_text(page):
    """Return the visible text of the HTML `page`, with one space between cells."""
    body = re.sub(r"</?(b|code)>", "", page.partition("<body>")[2])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())
