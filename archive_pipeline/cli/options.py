"""The flags that commands share, and `flags_for`, which makes flags from a model's options."""

import inspect
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from archive_pipeline.settings.model import OptionField
from archive_pipeline.settings.parameters import REASON

Properties = Annotated[
    Path | None,
    typer.Option(
        "--properties",
        metavar="FILE",
        help="The platform's settings. Else ARCHIVE_PIPELINE_PROPERTIES, else ./backend.properties.",
    ),
]
# A command that reads no settings still accepts --properties, since scripts put it on every command.
UnreadProperties = Annotated[Path | None, typer.Option("--properties", hidden=True)]
Json = Annotated[bool, typer.Option("--json", help="One JSON document on stdout, all else on stderr.")]


def _check_reason(text: str | None) -> str | None:
    if text is not None and not (text.strip() and "".join(text.split()).isprintable()):
        raise typer.BadParameter("give some readable text, or omit it.")
    return text


Reason = Annotated[
    str | None, typer.Option("--reason", metavar="TEXT", callback=_check_reason, help=REASON.description)
]

_LAST = ("reason", "properties", "as_json")
Command = TypeVar("Command", bound=Callable[..., Any])


def flags_for(options: Iterable[OptionField], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command's `**flags` one flag for each option. `given` returns those that were typed.

    `without` names parameters of the function that get no flag, and so keep their defaults.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [
            each.replace(kind=each.KEYWORD_ONLY)
            for each in signature.parameters.values()
            if each.kind is not each.VAR_KEYWORD and each.name not in without
        ]
        # The help lists the flags that every command has last.
        flags = sorted([*own, *map(_flag, options)], key=lambda each: each.name in _LAST)
        command.__signature__ = signature.replace(parameters=flags)  # type: ignore[attr-defined]
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _flag(option: OptionField) -> inspect.Parameter:
    """Makes a flag whose value stays text. The model checks it, as it does run config and operations.yaml."""
    is_switch, is_list, spelling = option.type is bool, option.type is list, option.flag
    shows_default = option.default is not None and not spelling.name
    described = option.description + f"  [default: {str(option.default).lower()}]" * shows_default
    metavar = spelling.metavar or (None if is_switch else "LIST" if is_list else "VALUE")
    if spelling.is_argument:
        flag = typer.Argument(help=described, metavar=metavar)
    else:
        flag = typer.Option(*filter(None, [spelling.name]), help=described, metavar=metavar)
    value = bool | None if is_switch else list[str] | None if is_list else str | None
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value, flag]
    )
