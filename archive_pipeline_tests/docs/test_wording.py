"""Messages and help avoid the idioms that a reader whose first language is not English misreads."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Each of these has a usual technical term in every sense: again, continue, return, omit, contain and so on.
IDIOMS = re.compile(
    r"\b(anew|beside|lacks?|go(es|ing)? on|gives? back|g[ai]ves? way|left out|leaves? (it|them|out)"
    r"|holds? (no|nothing)|(archive|store|node) holds)\b",
    re.IGNORECASE,
)


def literals(source):
    """The strings of a module without its docstrings. The reference has those that become help."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    # A comment in SQL is for developers.
    return [re.sub(r"-- .*", "", value) for value in constants if isinstance(value, str)]


def test_messages_and_the_reference_have_no_idiom():
    texts = {
        path: literals(path.read_text(encoding="utf-8")) for path in (ROOT / "archive_pipeline").rglob("*.py")
    }
    reference = ROOT / "docs" / "reference.md"
    texts[reference] = reference.read_text(encoding="utf-8").splitlines()

    assert any("Nothing was changed." in strings for strings in texts.values())
    assert not [
        (path.name, text) for path, strings in texts.items() for text in strings if IDIOMS.search(text)
    ]
