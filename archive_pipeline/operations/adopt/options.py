"""The options of `adopt`."""

from typing import Annotated, Self
from uuid import UUID

from pydantic import Field, model_validator

from archive_pipeline.archive.columns import OUR_COLUMNS
from archive_pipeline.errors import Refusal
from archive_pipeline.settings.fields import Switch, as_list
from archive_pipeline.settings.model import Flag, Mistake, Selector, parsed_by
from archive_pipeline.settings.parameters import OperationOptions
from archive_pipeline.settings.system import MAX_IDENTIFIER_BYTES


def _parse_renames(value: object) -> dict[str, str]:
    """Reads a list in which each item is OLD=NEW, or several with commas between."""
    pairs = [
        [name.strip() for name in part.split("=")] for item in as_list(value) for part in str(item).split(",")
    ]
    for pair in pairs:
        if len(pair) != 2 or not all(
            name.isprintable() and 0 < len(name.encode()) <= MAX_IDENTIFIER_BYTES for name in pair
        ):
            raise Refusal(
                f"it requires two column names, like created_by=author, not {'='.join(pair)[:80]!r}."
            )
    names = [name for pair in dict.fromkeys(map(tuple, pairs)) for name in pair]
    for name in names:
        if names.count(name) > 1:
            raise Refusal(f"it names the column {name} twice.")
        if name in OUR_COLUMNS:
            raise Refusal(f"the column {name} is the archive's own.")
    return {pair[0]: pair[1] for pair in pairs}


def _parse_folder(value: object) -> str:
    """Reads a folder's name, or its path."""
    name = str(value).strip().rstrip("/").rpartition("/")[2]
    try:
        return str(UUID(name))
    except ValueError:
        raise Refusal("it must be a top folder of the cold tier, whose name is an id.") from None


class AdoptOptions(OperationOptions):
    rename: Annotated[
        dict[str, str] | None, parsed_by(_parse_renames), Selector(), Flag(metavar="OLD=NEW")
    ] = Field(
        default=None, description="A column that the platform renamed. Its archived values get the new name."
    )
    take_over: Annotated[Switch, Flag("--take-over")] = Field(
        default=False,
        description="This archive replaces the one at its former addresses: forget them, and own the cold "
        "tier.",
    )
    folder: Annotated[str | None, parsed_by(_parse_folder), Flag(metavar="NAME")] = Field(
        default=None,
        description="With --take-over: also this folder of the tier, which adopt does not find itself.",
    )

    @model_validator(mode="after")
    def _folder_needs_take_over(self) -> Self:
        if self.folder and not self.take_over:
            raise Mistake("--folder names a folder to take over, so it requires --take-over.")
        return self
