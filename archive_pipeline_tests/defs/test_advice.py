"""A message in the UI names a job and its config, never a flag or a command."""

import ast
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import archive_pipeline
from archive_pipeline.advice import Advice, Wording, advising_the_ui
from archive_pipeline.cli.app import app
from archive_pipeline.defs.definitions import definitions
from archive_pipeline_tests.defs.runs import execute, failure_of, output_of, tick

PACKAGE = Path(archive_pipeline.__file__).parent
WORDINGS = {name: each for name, each in vars(Advice).items() if isinstance(each, Wording)}
# Only the terminal shows what these say. No job adopts or exports.
OF_THE_TERMINAL = ("cli", "demo", "advice.py", "operations/adopt", "operations/export")
# PostgreSQL's own program, and a line that is stored in the database for whoever reads it there.
NOT_FOR_THE_UI = re.compile(r"pg_dump --schema-only|`archive-pipeline resume` removes this line")


@pytest.fixture(scope="module")
def jobs():
    return {job.name: job for job in definitions().resolve_all_job_defs()}


def flags_and_commands(text, jobs):
    commands = {each.name for each in (*app.registered_commands, *app.registered_groups)}
    quoted = "|".join(commands - set(jobs) - {"hold"})
    pattern = (
        rf"(?<![\w-])--[a-z][\w-]*|archive-pipeline (?:{'|'.join(commands)})\b|`(?:{quoted}|hold \w+)[` ]"
    )
    return re.findall(pattern, NOT_FOR_THE_UI.sub("", text))


def texts_of(path):
    """Its strings, but for a `Flag`, a `next_step`, and the docstrings that describe no job or sensor."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    shown = {
        node.body[0]
        for node in nodes
        if "defs" in path.relative_to(PACKAGE).parts and getattr(node, "decorator_list", [])
    }
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr) and node not in shown}
    terminal = [
        node
        for node in nodes
        if getattr(node, "name", "") in ("next_step", "as_flags")
        or getattr(getattr(node, "func", None), "id", "") == "Flag"
    ]
    flags = {part for node in terminal for part in ast.walk(node)}
    return [node.value for node in nodes if is_text(node) and node not in docstrings and node not in flags]


def is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


@pytest.fixture(scope="module")
def texts():
    paths = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]
    shared = [path for path in paths if not any(map(path.is_relative_to, OF_THE_TERMINAL))]
    found = [(str(path), text) for path in shared for text in texts_of(PACKAGE / path) if len(text) > 3]
    return found + [(name, advice.in_ui) for name, advice in WORDINGS.items()]


@pytest.mark.slow
def test_no_shared_text_has_a_flag_or_a_command(texts, jobs):
    assert flags_and_commands("`purge`, archive-pipeline run --all", jobs) == [
        "`purge`",
        "archive-pipeline run",
        "--all",
    ]
    suspects = [(where, text) for where, text in texts if re.search("--|`|archive-pipeline", text)]
    assert [(where, text) for where, text in suspects if flags_and_commands(text, jobs)] == []


def test_the_jobs_keys_and_pages_that_are_named_exist(texts, jobs):
    named = {name for _, text in texts for name in re.findall(r"\b[Tt]he job `?(\w+_\w+)", text)}
    assert "purge_archive" in named
    assert named <= set(jobs)
    keys = {name: set(job.run_config_schema.config_type.fields) for name, job in jobs.items()}
    for name, advice in WORDINGS.items():
        owners = re.findall(r"\b[Tt]he job (\w+)", advice.in_ui) or jobs
        assert any(set(re.findall(r"`(\w+)[`:]", advice.in_ui)) <= keys[job] for job in owners), name
        for page, section in re.findall(r"(docs/\S+), section ([^)]+)", advice.in_ui):
            assert f"# {section}\n" in (PACKAGE.parent / page).read_text()


def test_each_advice_is_used_and_none_is_read_at_import():
    sources = {path: text for path in PACKAGE.rglob("*.py") if "Advice." in (text := path.read_text())}
    assert set(re.findall(r"\bAdvice\.(\w+)", "".join(sources.values()))) >= set(WORDINGS)
    assert reads_advice_at_import(ast.parse("class A:\n    b = {1: f'{Advice.CHECK}'}"))
    assert [path for path, text in sources.items() if reads_advice_at_import(ast.parse(text))] == []


def reads_advice_at_import(node):
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        return reads_advice_at_import(node.args)
    return getattr(node, "id", "") == "Advice" or any(map(reads_advice_at_import, ast.iter_child_nodes(node)))


def test_every_thread_advises_the_ui_until_the_last_of_overlapping_ticks_ends():
    first, second, wording = advising_the_ui(), advising_the_ui(), WORDINGS["CHECK"]
    with ExitStack() as earlier, ThreadPoolExecutor(1) as thread:
        earlier.enter_context(first)
        with second:
            earlier.close()
            assert thread.submit(lambda: Advice.CHECK).result() == wording.in_ui
    assert wording.in_terminal == Advice.CHECK


@pytest.mark.shards(4)
@pytest.mark.slow
def test_a_run_a_failure_and_a_tick_have_the_uis_words(located, instance):
    assert "`etalons`" in failure_of(instance, execute("restore_revisions", instance).run_id)
    config = {"registries": located.etalons("record")[0].name, "shards": 0, "dry_run": True}
    run_id = execute("archive_revisions", instance, config).run_id
    assert any("set `archive_classifications: false`" in each.message for each in instance.all_logs(run_id))

    typed = WORDINGS["COMPACT"].in_terminal
    paused = execute("pause", instance, {"reason": typed}).run_id
    said = f"until someone launches the job resume. Reason: {typed}"
    assert said in output_of(instance, paused)["result"].value
    assert said in tick("archive_partitions", instance).skip_message
