"""A page in docs/ru/ does not fall behind the English page of the same name."""

import re

import pytest

from archive_pipeline_tests.docs.pages import blocks, text_of
from archive_pipeline_tests.docs.reference import ROOT

TRANSLATIONS = sorted(ROOT.glob("docs/ru/*.md"))


def without_comments(text):
    return re.sub(r" +(#|--) .*", "", text)


def skeleton(page):
    """All that a translation must keep. Only the comments in its blocks may differ."""
    prose = re.sub(r"^```.*?^```", "", text_of(page), flags=re.M | re.S)
    links = re.findall(r"\]\((?!https?:)([^)#]+)(#[^)]*)?\)", prose)
    return {
        "blocks": [(language, without_comments(text)) for language, text in blocks(page)],
        "indented lines": re.findall(r"^ {4}(\S.*)", prose, re.M),
        "headings, steps and table rows": re.findall(r"^(#+ |\d+\. |\|)", prose, re.M),
        "names": set(re.findall(r"`([^`]+)`", prose)),
        "numbers": set(re.findall(r"\d+", re.sub(r"\]\([^)]*\)|(?<=\d)[, ](?=\d{3}\b)", "", prose))),
        # A translation may add a link to the glossary.
        "linked pages": {path.rpartition("/")[2] for path, _ in links} - {"glossary.md"},
    }


@pytest.mark.parametrize("page", TRANSLATIONS, ids=lambda page: page.name)
def test_a_translation_has_all_that_its_original_has(page):
    original = page.parents[1] / page.name
    assert skeleton(page) == skeleton(original)
    assert f"](ru/{page.name})" in text_of(original)
    assert f"](../{page.name})" in text_of(page)
