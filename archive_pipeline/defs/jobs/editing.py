"""The jobs that create, change and remove an operation in operations.yaml."""

from dataclasses import replace
from typing import Any

import dagster as dg

from archive_pipeline.defs import internals
from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.confirmation import Confirmation
from archive_pipeline.defs.jobs.named import job_name
from archive_pipeline.defs.resources import Installation, with_notes
from archive_pipeline.defs.sensors.schedules import schedule_name, still_going
from archive_pipeline.errors import NOTHING_CHANGED, Refusal
from archive_pipeline.operations.named_operations import edit_operation
from archive_pipeline.reports.report import TextTable
from archive_pipeline.settings.jobs import OPTIONS, Job
from archive_pipeline.settings.operations_editing import Action, Edit, Request, described, preview_edit, spell
from archive_pipeline.settings.operations_file import FILE_NAME, OWN_KEYS, NamedOperation
from archive_pipeline.settings.options import REASON, Option
from archive_pipeline.settings.parameters import parse_names
from archive_pipeline.settings.system import Key, Settings

_NAME = Option("name", "The operation's name: Latin letters, digits, _ and -. Required.", str)
_CONFIRM = Option(
    "confirm",
    "For an operation that erases, launch without this first. That run shows the text to type.",
    str,
)
_UNSET = Option("unset", "The keys to remove from the operation, like cron,keep_days.", list)


def _keys() -> list[Option]:
    """Each option of each job, once."""
    options: dict[str, Option] = {}
    for option in (option for of_job in OPTIONS.values() for option in of_job):
        jobs = [job for job in Job if any(each.name == option.name for each in OPTIONS[job])]
        owners = "" if len(jobs) == len(Job) else f" For the job {' or '.join(jobs)}."
        options.setdefault(option.name, replace(option, meaning=option.meaning + owners))
    return [
        Option("job", f"What it does: {', '.join(Job)}. A new operation archives if this is omitted.", str),
        Option("cron", 'When its schedule launches it, in quotes, like "0 1 * * *".', str),
        Option("timezone", "Of the cron and the window, like Europe/Moscow. UTC if it has none.", str),
        Option("growth_revisions", "The sensor archive_growth launches it on shards that gained more.", int),
        Option("erase_for_good", "The job expire requires it: history older than <keep_days> days.", str),
        Option(
            "parameters", f"The keys below may also be written under this one, as in {FILE_NAME}.", object
        ),
        *options.values(),
    ]


# No key has a default. The Launchpad would fill it in, and a change would then write it to the file.
@command_job(_NAME, *_keys(), _CONFIRM, REASON, defaults=False)
def create_operation(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Adds an operation to operations.yaml, with a job of its own and, if it has a `cron`, a schedule.

    Give its `name`, and its keys as in the file, such as `cron: "0 1 * * *"` and `registries: person`.
    """
    _edit(context, installation, Action.CREATE, config)


@command_job(_NAME, _UNSET, *_keys(), _CONFIRM, REASON, defaults=False)
def change_operation(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Sets the given keys of an operation in operations.yaml, and removes those in `unset`. The rest stay."""
    _edit(context, installation, Action.CHANGE, config)


@command_job(_NAME, REASON, defaults=False)
def remove_operation(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Removes an operation from operations.yaml, with its job and its schedule. What it archived stays."""
    _edit(context, installation, Action.REMOVE, config)


def _edit(
    context: dg.OpExecutionContext, installation: Installation, action: Action, config: dict[str, Any]
) -> None:
    launch, typed = installation.launch(context, config.pop("reason", None)), config.pop("confirm", None)
    request, session = _request(action, config), installation.session(context, despite_limits=True)
    edit = preview_edit(session.settings.path, request)
    notes = []
    if not edit.is_empty:
        _confirm_erasure(context, edit, session.settings, typed)
        edit_operation(session, launch, edit, lambda: notes.extend(_stop_stale_schedule(context, edit)))
        notes += _reload(context, edit)
        if going := still_going(context.instance, request.name):
            notes.append(f"{going} A run that has begun keeps its parameters.")
    if edit.after:
        notes += [*_how_it_starts(context, edit.after), *edit.after.unmet_needs(session.settings)]
    headline = f"{request.name} has those values already. {NOTHING_CHANGED}" if edit.is_empty else str(edit)
    rows = [[key, spell(edit.old.get(key)), spell(edit.new.get(key))] for key in edit.old | edit.new]
    table = TextTable("operation", ["key", "before", "now"], rows)
    installation.show(context, headline, table, notes=notes, result=with_notes(headline, notes))


def _request(action: Action, config: dict[str, Any]) -> Request:
    if not (name := config.pop("name", "").strip()):
        raise Refusal(f"name: it is required, as in `name: nightly`.\n{NOTHING_CHANGED}")
    unset = parse_names(listed, "unset") if (listed := config.pop("unset", None)) else ()
    nested = config.pop("parameters", None) or {}
    if not isinstance(nested, dict):
        raise Refusal(f"parameters: it must have indented lines of `key: value`.\n{NOTHING_CHANGED}")
    for key in nested:
        if key in config:
            raise Refusal(
                f"{key} is given both under parameters and outside it. Keep one.\n{NOTHING_CHANGED}"
            )
        if key in (*OWN_KEYS, "parameters") or not isinstance(key, str):
            raise Refusal(f"{key} does not belong under parameters. Indent it less.\n{NOTHING_CHANGED}")
    return Request(action, name, config | nested, unset)


def _confirm_erasure(
    context: dg.OpExecutionContext, edit: Edit, settings: Settings, typed: str | None
) -> None:
    """`dry_run` spares no confirmation, since the operation's own run config can switch it off."""
    if edit.after and edit.after.job is Job.EXPIRE:
        effect = f"erase {edit.new['erase_for_good']} permanently, and ask nobody"
    elif edit.after and edit.after.job is Job.ARCHIVE and settings.truncate:
        effect = f"delete revisions permanently, because {Key.TRUNCATE.short_name} is on"
    else:
        return
    name = edit.request.name
    confirmation = Confirmation(context, _CONFIRM.name, "let it erase for good", [name, edit.old, edit.new])
    if not confirmation.is_given(typed):
        rejection = f"{confirmation.rejection} " if typed else ""
        raise Refusal(
            f"{rejection}{NOTHING_CHANGED}\nEach run of {described(name, edit.new)} would {effect}. "
            + confirmation.instruction
        )


def _stop_stale_schedule(context: dg.OpExecutionContext, edit: Edit) -> list[str]:
    """Dagster remembers by its name that a schedule is on, even after the schedule is gone."""
    old, new = edit.old, edit.new
    if "cron" in old and "cron" in new and "job" not in edit.changes:
        return []
    schedule = schedule_name(job_name(edit.request.name))
    return [f"The schedule {schedule} was on, and is now off."] * internals.stop_schedule(context, schedule)


def _reload(context: dg.OpExecutionContext, edit: Edit) -> list[str]:
    """Each run reads its parameters from the file, so only the other keys require a reload."""
    if edit.before and edit.after and not edit.changes.keys() & OWN_KEYS:
        return []
    if internals.reload_code_location(context):
        return ["The code location was reloaded. Jobs and Automation show the change in a few seconds."]
    return ["To see the change, open Deployment, and click Reload next to the code location."]


def _how_it_starts(context: dg.OpExecutionContext, operation: NamedOperation) -> list[str]:
    job = job_name(operation.name)
    notes, schedule = (
        [f"To run it now, open Jobs > {job} > Launchpad, and click Launch Run."],
        schedule_name(job),
    )
    if operation.cron and internals.is_schedule_on(context, schedule):
        notes.append(f"Its schedule is on: {operation.cron}, in {operation.timezone or 'UTC'}.")
    elif operation.cron:
        notes.append(f"Its schedule is off. To start it, open Automation, and switch on {schedule}.")
    if operation.growth_revisions:
        notes.append("Growth launches it while the sensor archive_growth is on, under Automation.")
    return notes
