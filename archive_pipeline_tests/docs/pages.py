"""Reading the manual as a user copies from it."""

import re

from archive_pipeline_tests.docs.reference import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, section=None):
    """(language, text) of each fenced block, in order. `section` is a heading of the second level."""
    text = text_of(page).split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text_of(page)
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
