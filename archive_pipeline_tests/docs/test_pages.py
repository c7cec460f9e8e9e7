"""The manual agrees with the code."""

import re
import shlex

import pytest

from archive_pipeline.execution import registry
from archive_pipeline.execution.operations_file import load_operations
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline_tests.docs import reference
from archive_pipeline_tests.docs.pages import PAGES, blocks, text_of
from archive_pipeline_tests.support.engine import archive, journal
from archive_pipeline_tests.support.operations import perform_on

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_the_reference_is_current():
    assert text_of(reference.PAGE) == reference.render(), "Run `make reference`."


def test_every_command_in_the_manual_parses():
    commands = reference.commands()
    lines = [
        line for page in PAGES for line in re.findall(r"^ *archive-pipeline ([a-z].*)$", text_of(page), re.M)
    ]
    assert len(lines) > 20
    for line in lines:
        words = shlex.split(re.split(r" > | \|\| ", line)[0].replace("[", "").replace("]", ""), comments=True)
        length = 1 if words[0] in commands else 2
        commands[" ".join(words[:length])].make_context(line, words[length:])


def test_every_make_target_in_the_manual_exists():
    targets = set(re.findall(r"^([a-z0-9-]+):", text_of("Makefile"), re.M))
    named = {
        target for page in PAGES for target in re.findall(r"(?:^ *|`)make ([a-z0-9-]+)", text_of(page), re.M)
    }
    assert {"demo", "test"} <= named <= targets


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", text_of(path), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}


def test_the_examples_of_operations_yaml_load(tmp_path):
    examples = [text for page in PAGES for _, text in blocks(page) if text.startswith("operations:")]
    assert examples
    for text in examples:
        (tmp_path / "operations.yaml").write_text(text, encoding="utf-8")
        assert load_operations(tmp_path / "backend.properties")


def test_the_reference_maps_every_label_of_the_platforms():
    text = text_of(reference.PAGE)
    for name, field in Parameters.model_fields.items():
        assert field.title is None or re.search(rf"\| `{name}` \|[^|]*\| {re.escape(field.title)} \|", text)


@pytest.mark.parametrize("readme", ["README.md", "README.ru.md"])
def test_a_readme_links_to_every_page(readme):
    linked = set(re.findall(r"\]\(docs/(?:ru/)?([\w-]+\.md)", text_of(readme)))
    assert linked == {page.name for page in reference.ROOT.glob("docs/*.md")}


def test_the_queries_on_the_archive_find_rows(store):
    store.configure("live")
    archive(store)
    assert [bool(store.query(text)) for _, text in blocks("docs/archive.md")] == [True] * 3


def test_the_architecture_names_files_and_definitions_that_exist():
    text = text_of("ARCHITECTURE.md")
    files = [path for root in reference.ROOT.glob("archive_pipeline*") for path in root.rglob("*.*")]
    for name in re.findall(r"`([\w/]+\.(?:py|sql))`", text):
        assert any(path.match(name) for path in files), name
    tour = re.findall(r"^\| `([\w/]+\.py)` \| ((?:`[\w.]+`,? )+)\|", text, re.M)
    assert len(tour) == 10
    for name, definitions in tour:
        for definition in re.findall(r"(\w+)`", definitions):
            assert re.search(rf"(def|class) {definition}\b", text_of(f"archive_pipeline/{name}")), definition


def test_the_architectures_example_of_a_command_works(store):
    [source] = re.findall(r"```python\n(.*?)```", text_of("ARCHITECTURE.md"), re.S)
    exec(source, module := {"__name__": __name__})
    store.configure("other")
    moved = archive(store).totals.moved
    done = perform_on(store, module["Vacuum"], {"shards": "0"})
    assert (done.status, done.as_json()["totals"]) == ("COMPLETED", {"revisions": moved})
    assert [journal(store)[-1][name] for name in ("mode", "passes", "passes_done")] == ["vacuum", 3, 3]


def test_the_manual_names_every_operations_job():
    for name, declared in registry.operations().items():
        assert declared.job is None or f"`{declared.job}`" in text_of("docs/dagster.md")
        assert not declared.schedulable or f"| `{name}` |" in text_of("docs/configuration.md")
