from dataclasses import asdict

import typer

from archive_pipeline.cli.options import Json, Properties
from archive_pipeline.cli.session import command
from archive_pipeline.errors import Refusal
from archive_pipeline.operations.monitoring.check import check_site


def check(properties: Properties = None, as_json: Json = False) -> None:
    """List every problem that would stop an operation.

    Tries the configuration, connections, privileges, shard counts and table layouts. Writes nothing.
    """
    with command(properties, as_json) as (site, output):
        findings = check_site(site)
        for fact in findings.facts:
            output.say(fact)
        output.notes(findings.notes)
        for problem in findings.problems:
            output.complain(f"Problem: {problem}")
        output.document({"status": "REFUSED" if findings.problems else "OK", **asdict(findings)})
        if findings.problems:
            raise typer.Exit(Refusal.exit_status)
        output.say("Ready: no problem found.", style="green")
