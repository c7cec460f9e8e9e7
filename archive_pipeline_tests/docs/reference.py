"""Writes docs/reference.md from the code: `make reference`."""

from pathlib import Path

from typer.main import get_command

from archive_pipeline.cli.app import app
from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.settings.system import PREFIX, Key

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "reference.md"

_TEXT = """\
# Reference

`make reference` writes this page from the code. [Configuration files](configuration.md) has their syntax.

## System parameters

They are keys of `backend.properties`. Those that start with `data.` or `classifiers.` have the prefix
`{prefix}`.

{system}

An operation needs `data.nodes` or `data.truncate=true`. A dry run needs neither.

## Operation parameters

The same names are used in Dagster's run config, in `operations.yaml` and, with dashes, as flags:
`--keep-single-period 3`, `--no-archive-relations`, `--shards 0,4-7`.

{operation}

## Commands

Commands never ask for input. With `--json`, a command prints one JSON document on stdout, and everything else
on stderr. After an error, the document has `status` and `message`. The settings file is the first of
`--properties FILE`, `ARCHIVE_PIPELINE_PROPERTIES` and `./backend.properties`.
`demo` and `init` do not use it.

| exit status | meaning |
|---|---|
| 0 | done, or stopped by its window. The report notes what was skipped |
| 1 | failed, or found a fault. A stopped `purge` too |
| 2 | refused, with nothing changed |
| 129, 130, 143 | stopped cleanly by SIGHUP, by Ctrl-C, or by SIGTERM or Terminate in Dagster's UI |
| 141 | the reader of its output [closed the pipe](recovery.md#a-lost-terminal-or-log) |

`run` and `restore` report `operation_id`, `mode`, `status`, `message`, `notes`, `totals`, and `partitions` by
`kind`, `scope` and `shard`. The counts are `etalons` and `revisions` examined; `moved`, and its `bytes`; and
those that stayed as `locked`, `held`, `changed` since we read them, or `conflicts`.
{commands}"""


def commands(group=None, prefix=""):
    """{"hold add": its command object, …}"""
    found = {}
    for name, command in (group or get_command(app)).commands.items():
        found |= commands(command, f"{name} ") if hasattr(command, "commands") else {prefix + name: command}
    return found


def render():
    system = [[f"`{key.short_name}`", _value(key.default), key.meaning] for key in Key]
    operation = [
        [f"`{each.name}`", _value(each.default), each.label or "", each.description]
        for each in Parameters.declared()
    ]
    return _TEXT.format(
        prefix=PREFIX,
        system=_table(["key", "default", "meaning"], system),
        operation=_table(["name", "default", "the platform's label", "meaning"], operation),
        commands="".join(_section(name, command) for name, command in commands().items()),
    )


def _section(name, command):
    own, shared = [], []
    for option in command.params:
        spelled = option.opts[0] if option.opts[0].startswith("-") else option.metavar or option.name.upper()
        field = Parameters.model_fields.get(option.name)
        if field and option.help.startswith(field.description):
            shared.append(f"`{spelled}`")
        elif spelled not in ("--json", "--properties"):
            own.append([f"`{spelled}`", option.help or ""])
    parts = [f"### {name}", " ".join(command.help.split())]
    if own:
        parts.append(_table(["option", "meaning"], own))
    if shared:
        every = len(shared) == len(Parameters.model_fields)
        parts.append(f"Operation parameters: {'all' if every else ', '.join(shared)}.")
    return "\n" + "\n\n".join(parts) + "\n"


def _table(headers, rows):
    lines = [f"| {' | '.join(row)} |" for row in [headers, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(headers), *lines[1:]])


def _value(default):
    if default is None:
        return ""
    return f"`{default:g}`" if isinstance(default, float) else f"`{str(default).lower()}`"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
