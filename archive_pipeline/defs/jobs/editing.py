"""The jobs that create, change and remove an operation in operations.yaml."""

from typing import Any

import dagster as dg
from pydantic import Field

from archive_pipeline.defs import internals
from archive_pipeline.defs.jobs.command_job import command_job
from archive_pipeline.defs.jobs.confirmation import Confirmation
from archive_pipeline.defs.jobs.named import job_name
from archive_pipeline.defs.jobs.purposes import Purpose
from archive_pipeline.defs.resources import Installation, with_notes
from archive_pipeline.defs.sensors.schedules import schedule_name, why_still_running
from archive_pipeline.errors import NOTHING_CHANGED, Refusal, refuse_any
from archive_pipeline.execution.operation import ScheduledErasureOptions
from archive_pipeline.execution.operation_review import Review, Reviewer
from archive_pipeline.execution.operations_editing import (
    Action,
    EditRequest,
    OperationEdit,
    described,
    preview_edit,
    spell,
)
from archive_pipeline.execution.operations_file import FILE_NAME, OWN_KEYS, NamedOperation
from archive_pipeline.execution.registry import schedulable_jobs
from archive_pipeline.journal.executions import Mode
from archive_pipeline.operations.named_operations import edit_operation
from archive_pipeline.reports.outcome import TextTable
from archive_pipeline.settings.fields import Names
from archive_pipeline.settings.model import OptionField, Options
from archive_pipeline.settings.parameters import REASON
from archive_pipeline.settings.system import Key, Settings

_NAME = OptionField("name", "The operation's name: Latin letters, digits, _ and -. Required.", str)
_CONFIRM = OptionField(
    "confirm",
    "For an operation that erases, launch without this first. That run shows the text to type.",
    str,
)


class _Unset(Options):
    unset: Names = Field(
        default=None, description="The keys to remove from the operation, like cron,keep_days."
    )


def _keys() -> list[OptionField]:
    """Returns an operation's own keys, and each option of each job once."""
    jobs, options = schedulable_jobs(), dict[str, OptionField]()
    for option in (option for model in jobs.values() for option in model.declared()):
        owners = [job for job, model in jobs.items() if option.name in model.model_fields]
        whose = "" if len(owners) == len(jobs) else f" For the job {' or '.join(owners)}."
        options.setdefault(option.name, option._replace(description=option.description + whose))
    return [
        OptionField(
            "job", f"What it does: {', '.join(jobs)}. A new operation archives if this is omitted.", str
        ),
        OptionField("cron", 'When its schedule launches it, in quotes, like "0 1 * * *".', str),
        OptionField(
            "timezone",
            "Of the cron and the window, like Europe/Moscow, MSK or UTC+3. UTC if it has none.",
            str,
        ),
        OptionField(
            "growth_revisions", "The sensor archive_growth launches it on shards that gained more.", int
        ),
        OptionField(
            "erase_for_good", "A job that erases requires it. Launch without it to see its words.", str
        ),
        OptionField(
            "parameters", f"The keys below may also be written under this one, as in {FILE_NAME}.", object
        ),
        *options.values(),
    ]


# No key has a default. The Launchpad would fill it in, and a change would then write it to the file.
@command_job(Purpose.SETUP, _NAME, *_keys(), _CONFIRM, REASON, defaults=False)
def create_operation(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Adds an operation to operations.yaml, with a job of its own and, if it has a `cron`, a schedule.

    Give its `name`, and its keys as in the file, such as `cron: "0 1 * * *"` and `registries: person`.
    """
    _edit(context, installation, Action.CREATE, config)


@command_job(Purpose.SETUP, _NAME, *_Unset.declared(), *_keys(), _CONFIRM, REASON, defaults=False)
def change_operation(
    context: dg.OpExecutionContext, installation: Installation, config: dict[str, Any]
) -> None:
    """Sets the given keys of an operation in operations.yaml, and removes those in `unset`. The rest stay."""
    _edit(context, installation, Action.CHANGE, config)


@command_job(Purpose.SETUP, _NAME, REASON, defaults=False)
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
    review = Review()
    if operation := edit.after:
        review = session.retry_or_refuse(lambda: Reviewer(session).review(operation))
    refuse_any(review.problems)
    notes = []
    if not edit.is_empty:
        _confirm_erasure(context, edit, session.settings, typed)
        edit_operation(session, launch, edit, lambda: notes.extend(_stop_stale_schedule(context, edit)))
        notes += _reload(context, edit)
        if going := why_still_running(context.instance, request.name):
            notes.append(f"{going} A run that has begun keeps its parameters.")
    if edit.after:
        notes += [*_how_it_starts(context, edit.after), *review.notes]
    headline = f"{request.name} has those values already. {NOTHING_CHANGED}" if edit.is_empty else str(edit)
    rows = [[key, spell(edit.old.get(key)), spell(edit.new.get(key))] for key in edit.old | edit.new]
    table = TextTable("operation", ["key", "before", "now"], rows)
    installation.show(context, headline, table, notes=notes, result=with_notes(headline, notes))


def _request(action: Action, config: dict[str, Any]) -> EditRequest:
    if not (name := (config.pop("name", None) or "").strip()):
        raise Refusal(f"name: it is required, as in `name: nightly`.\n{NOTHING_CHANGED}")
    unset = _Unset.parse({"unset": listed}).unset if (listed := config.pop("unset", None)) else None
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
    return EditRequest(action, name, config | nested, unset or ())


def _confirm_erasure(
    context: dg.OpExecutionContext, edit: OperationEdit, settings: Settings, typed: str | None
) -> None:
    """Refuses an edit of an operation that can erase, even one with `dry_run`, until it is confirmed."""
    if edit.after and isinstance(edit.after.options, ScheduledErasureOptions):
        effect = f"erase {edit.new['erase_for_good']} permanently, and ask nobody"
    elif edit.after and edit.after.job == Mode.ARCHIVE and settings.truncate:
        effect = f"delete revisions permanently, because {Key.TRUNCATE.short_name} is on"
    else:
        return
    name = edit.request.name
    confirmation = Confirmation(context, _CONFIRM.name, "let it erase for good", [name, edit.old, edit.new])
    confirmation.require(typed, f"Each run of {described(name, edit.new)} would {effect}.")


def _stop_stale_schedule(context: dg.OpExecutionContext, edit: OperationEdit) -> list[str]:
    """Switches off a schedule that is new, gone or of another job. Dagster remembers its state by name."""
    old, new = edit.old, edit.new
    if "cron" in old and "cron" in new and "job" not in edit.changes:
        return []
    schedule = schedule_name(job_name(edit.request.name))
    return [f"The schedule {schedule} was on, and is now off."] * internals.stop_schedule(context, schedule)


def _reload(context: dg.OpExecutionContext, edit: OperationEdit) -> list[str]:
    """Reloads the code location, unless only parameters changed: each run reads those from the file."""
    if edit.before and edit.after and not edit.changes.keys() & OWN_KEYS:
        return []
    if internals.reload_code_location(context):
        return ["The code location was reloaded. Jobs and Automation show the change in a few seconds."]
    return ["To see the change, open Deployment, and click Reload next to the code location."]


def _how_it_starts(context: dg.OpExecutionContext, operation: NamedOperation) -> list[str]:
    job = job_name(operation.name)
    notes = [f"To run it now, open Jobs > {job} > Launchpad, and click Launch Run."]
    schedule = schedule_name(job)
    if operation.cron and internals.is_schedule_on(context, schedule):
        notes.append(f"Its schedule is on: {operation.cron}, in {operation.timezone or 'UTC'}.")
    elif operation.cron:
        notes.append(f"Its schedule is off. To start it, open Automation, and switch on {schedule}.")
    if operation.growth_revisions:
        notes.append("Growth launches it while the sensor archive_growth is on, under Automation.")
    return notes
