"""Field types that take a value or its spelling as text, and none of pydantic's looser guesses."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

MAX_LABEL_LENGTH = 255

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _switch(value: object) -> bool:
    if (word := str(value).strip().lower()) not in _SWITCHES:
        raise ValueError("Input should be true or false")
    return _SWITCHES[word]


def _whole(value: object) -> object:
    # As text, 10.000 is ten to some and ten thousand to others.
    if isinstance(value, bool) or (isinstance(value, str) and not re.fullmatch(r"\s*[+-]?[0-9_]+\s*", value)):
        raise ValueError("Input should be a whole number in plain digits")
    return value


def _decimal(value: object) -> object:
    if isinstance(value, bool) or (isinstance(value, str) and "," in value):
        raise ValueError("Input should be a number such as 90 or 1.5")
    return value


def _label(text: str) -> str:
    text = text.strip()
    if not (0 < len(text) <= MAX_LABEL_LENGTH and text.isprintable()):
        raise ValueError(f"Input should be one line of 1 to {MAX_LABEL_LENGTH} visible characters")
    return text


Switch = Annotated[bool, BeforeValidator(_switch)]
Whole = Annotated[int, BeforeValidator(_whole)]
Number = Annotated[float, BeforeValidator(_decimal)]
Label = Annotated[str, AfterValidator(_label)]
