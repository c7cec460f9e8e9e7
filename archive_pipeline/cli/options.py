"""The options that commands share, and an operation's options as flags."""

import inspect
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from archive_pipeline.settings.options import REASON, Option

Properties = Annotated[
    Path | None,
    typer.Option(
        "--properties",
        metavar="FILE",
        help="The platform's settings. Else ARCHIVE_PIPELINE_PROPERTIES, else ./backend.properties.",
    ),
]
# Scripts put --properties on every command.
UnreadProperties = Annotated[Path | None, typer.Option("--properties", hidden=True)]
Json = Annotated[bool, typer.Option("--json", help="One JSON document on stdout, all else on stderr.")]


def _check_reason(text: str | None) -> str | None:
    if text is not None and not (text.strip() and "".join(text.split()).isprintable()):
        raise typer.BadParameter("give some readable text, or omit it.")
    return text


Reason = Annotated[
    str | None, typer.Option("--reason", metavar=REASON.metavar, callback=_check_reason, help=REASON.meaning)
]

Command = TypeVar("Command", bound=Callable[..., Any])


def flags_for(options: Iterable[Option]) -> Callable[[Command], Command]:
    """Gives a command's `**flags` one flag for each option. Read them with `given`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [
            each.replace(kind=each.KEYWORD_ONLY)
            for each in signature.parameters.values()
            if each.kind is not each.VAR_KEYWORD
        ]
        # The help lists the flags that every command has last.
        flags = sorted(
            [*own, *map(_flag, options)], key=lambda each: each.name in ("reason", "properties", "as_json")
        )
        command.__signature__ = signature.replace(parameters=flags)  # type: ignore[attr-defined]
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def as_flags(parameters: dict[str, Any]) -> str:
    """Operation parameters as they are typed in a shell."""
    words = []
    for name, value in parameters.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    return shlex.join(words)


def _flag(option: Option) -> inspect.Parameter:
    """Values stay text: the operation checks them, as it does run config and operations.yaml."""
    is_switch, is_list = option.type is bool, option.type is list
    default = "" if option.default is None or option.flag else f"  [default: {str(option.default).lower()}]"
    flag = typer.Option(
        *filter(None, [option.flag]),
        help=f"{option.meaning}{default}",
        metavar=option.metavar or (None if is_switch else "LIST" if is_list else "VALUE"),
    )
    value = bool | None if is_switch else list[str] | None if is_list else str | None
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value, flag]
    )
