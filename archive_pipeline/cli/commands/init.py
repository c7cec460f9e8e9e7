import shlex
from pathlib import Path
from typing import Annotated

import typer

from archive_pipeline.cli.options import Json, UnreadProperties
from archive_pipeline.cli.session import reporting
from archive_pipeline.cli.starter.files import PROPERTIES, write_missing
from archive_pipeline.errors import Refusal
from archive_pipeline.settings.system import properties_path

_NEXT_STEPS = """
Next:
  1. List the live nodes and the archive's in backend.properties, and try them:
       export ARCHIVE_PIPELINE_PROPERTIES={properties}
       archive-pipeline check
       archive-pipeline run --operation preview
  2. For the UI and schedules, give Dagster an empty PostgreSQL database:
       export DAGSTER_HOME={directory}
       export DAGSTER_PG_HOST=... DAGSTER_PG_PORT=5432 DAGSTER_PG_DB=...
       export DAGSTER_PG_USERNAME=... DAGSTER_PG_PASSWORD=...
       dagster instance migrate
  3. Keep both of these running. The UI has no login, so leave it on loopback:
       dagster-webserver -w "$DAGSTER_HOME/workspace.yaml"
       dagster-daemon run -w "$DAGSTER_HOME/workspace.yaml\""""


def init(
    directory: Annotated[str, typer.Argument(metavar="DIR", help="Created if it is missing.")],
    _: UnreadProperties = None,
    as_json: Json = False,
) -> None:
    """Write the configuration files of a new deployment.

    A file that is there already is kept.
    """
    with reporting(as_json) as output:
        if not directory.strip():
            raise Refusal("DIR is empty. Name a directory, or . for this one.")
        path = properties_path(Path(directory, PROPERTIES)).parent
        written = write_missing(path)
        for name, is_new in written.items():
            output.say(f"Wrote {path / name}" if is_new else f"Kept {path / name}, which was there already")
        output.say(
            _NEXT_STEPS.format(
                properties=shlex.quote(str(path / PROPERTIES)), directory=shlex.quote(str(path))
            )
        )
        output.document(
            {
                "directory": path,
                "written": [name for name, is_new in written.items() if is_new],
                "kept": [name for name, is_new in written.items() if not is_new],
            }
        )
