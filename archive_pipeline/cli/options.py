"""The options that commands share, and the operation parameters as flags."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from archive_pipeline.settings.parameters import SELECTIONS, Parameters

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
        raise typer.BadParameter("give some readable text, or leave it out.")
    return text


Reason = Annotated[
    str | None, typer.Option("--reason", metavar="TEXT", callback=_check_reason, help="Why, for the journal.")
]

Command = TypeVar("Command", bound=Callable[..., Any])


def parameter_flags(names: Iterable[str] = tuple(Parameters.model_fields)) -> Callable[[Command], Command]:
    """Gives a command's `**flags` one option for each operation parameter. Read them with `given`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        command.__signature__ = signature.replace(parameters=[*own, *map(_flag, names)])  # type: ignore[attr-defined]
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _flag(name: str) -> inspect.Parameter:
    """Values stay text: the parameter model checks them, as it does run config and operations.yaml."""
    field = Parameters.model_fields[name]
    is_switch = isinstance(field.default, bool)
    default = "" if field.default is None else f"  [default: {str(field.default).lower()}]"
    option = typer.Option(
        help=f"{field.description}{default}",
        metavar=None if is_switch else "LIST" if name in SELECTIONS else "VALUE",
    )
    value = bool | None if is_switch else list[str] | None if name in SELECTIONS else str | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value, option]
    )
