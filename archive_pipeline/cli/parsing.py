"""Reading a command's flags more strictly than Typer does."""

import re
from itertools import pairwise
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from archive_pipeline.cli.output import Output

_FLAG = re.compile(r"--[a-z][a-z-]*(=.*)?")


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """With --json, a mistake in the flags gets its document as any other refusal does."""
        output = Output(as_json="--json" in args)
        try:
            self._refuse_missing_values(ctx, args)
            return super().parse_args(ctx, args)
        except typer.TyperException as mistake:
            output.document({"status": "REFUSED", "message": mistake.format_message()})
            raise

    def _refuse_missing_values(self, ctx: Any, args: list[str]) -> None:
        """With an unset variable, `--reason $WHY --dry-run` would be a real run whose reason is --dry-run."""
        options = [each for each in self.params if isinstance(each, TyperOption) and not each.is_flag]
        for flag, value in pairwise(args):
            if _FLAG.fullmatch(value) and any(flag in option.opts for option in options):
                ctx.fail(f"{flag} needs a value, but the flag {value} comes next.")
