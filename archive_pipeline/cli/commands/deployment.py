"""The commands `init` and `check`, which set up a deployment."""

import os
import shlex
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from archive_pipeline.cli.command import command, reporting_errors
from archive_pipeline.cli.options import Json, Properties, UnreadProperties
from archive_pipeline.errors import Failure, Refusal
from archive_pipeline.execution import operations_file
from archive_pipeline.operations.check import READY, check_installation
from archive_pipeline.settings.system import Key, properties_path

_NEXT_STEPS = """
Next:
  1. List the live nodes and the archive's in backend.properties, and try them:
       export ARCHIVE_PIPELINE_PROPERTIES={properties}
       archive-pipeline check
       archive-pipeline run --dry-run
  2. For the UI and schedules, give Dagster an empty PostgreSQL database:
       export DAGSTER_HOME={directory}
       export DAGSTER_PG_HOST=... DAGSTER_PG_PORT=5432 DAGSTER_PG_DB=...
       export DAGSTER_PG_USERNAME=... DAGSTER_PG_PASSWORD=...
       dagster instance migrate
  3. Keep both of these running. The UI has no login, so keep it on loopback:
       dagster-webserver -w "$DAGSTER_HOME/workspace.yaml"
       dagster-daemon run -w "$DAGSTER_HOME/workspace.yaml"
  4. For alerts, let Prometheus scrape `archive-pipeline serve`, and add alerts.yaml to its rule_files."""

PROPERTIES = "backend.properties"
_PRIVATE, _ORDINARY = 0o600, 0o666
# Users must fill in these keys, or the UI edits them. It would add a second line, far from a commented one.
_SPELLED_OUT = (Key.NODES, Key.ARCHIVE_NODES, Key.TRUNCATE, Key.KEEP_DAYS, Key.THREADS, Key.CLUSTER_THREADS)


def init(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="Created if it is missing.")],
    _: UnreadProperties = None,
    as_json: Json = False,
) -> None:
    """Write the configuration files of a new deployment.

    A file that is there already is kept.
    """
    with reporting_errors(as_json) as output:
        if not directory.strip():
            raise Refusal("DIR is empty. Name a directory, or . for this one.")
        path = properties_path(Path(directory, PROPERTIES)).parent
        written = write_missing(path)
        for name, is_new in written.items():
            output.say(f"Wrote {path / name}" if is_new else f"Kept {path / name}, which was there already")
        properties = shlex.quote(str(path / PROPERTIES))
        output.say(_NEXT_STEPS.format(properties=properties, directory=shlex.quote(str(path))))
        output.document(
            {
                "directory": path,
                "written": [name for name, is_new in written.items() if is_new],
                "kept": [name for name, is_new in written.items() if not is_new],
            }
        )


def write_missing(directory: Path) -> dict[str, bool]:
    """Writes the files that do not exist, and returns for each whether it did. A dangling link is kept."""
    contents = {
        PROPERTIES: _template(PROPERTIES) + "".join(map(_entry, Key)),
        operations_file.FILE_NAME: _template(operations_file.FILE_NAME),
        "workspace.yaml": _template("workspace.yaml"),
        "dagster.yaml": _template("dagster.yaml") + _instance_settings(),
        "alerts.yaml": _template("alerts.yaml"),
    }
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(f"{directory} can't be made a directory: {error.strerror}. Choose another.") from None
    return {name: _create(directory / name, text) for name, text in contents.items()}


def _template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _entry(key: Key) -> str:
    """Returns a key's lines for backend.properties. It is commented out unless it is in `_SPELLED_OUT`."""
    switch = "" if key in _SPELLED_OUT else "#"
    return f"\n# {key.meaning}\n{switch}{key}={key.default or ''}\n"


def _instance_settings() -> str:
    """Returns the package's own dagster.yaml, without its opening comment, which speaks of SQLite."""
    text = (files("archive_pipeline.defs") / "dagster.yaml").read_text(encoding="utf-8")
    return text[text.index("\n\n") + 1 :]


def _create(path: Path, text: str) -> bool:
    mode = _PRIVATE if path.name == PROPERTIES else _ORDINARY
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        return False
    except OSError as error:
        raise Refusal(f"Can't create {path}: {error.strerror}. Choose a directory that you own.") from None
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        # A second try would keep half a file as if it were the user's.
        path.unlink()
        raise Failure(f"Can't write {path}: {error.strerror}.") from None
    return True


def check(properties: Properties = None, as_json: Json = False) -> None:
    """List every problem that would stop an operation.

    Tries the configuration, connections, privileges, shard counts, table layouts and the cold tier. It writes
    only a small probe to that tier, and deletes it.
    """
    with command(properties, as_json) as (session, output):
        findings = check_installation(session)
        if os.getenv("DAGSTER_HOME"):
            from archive_pipeline.defs.in_process import confirm_dagster_home

            with findings.collecting():
                confirm_dagster_home()
        for fact in findings.facts:
            output.say(fact)
        output.notes(findings.notes)
        for problem in findings.problems:
            output.complain(f"Problem: {problem}")
        output.document({"status": "REFUSED" if findings.problems else "OK", **asdict(findings)})
        if findings.problems:
            raise typer.Exit(Refusal.exit_status)
        output.say(READY, style="green")
