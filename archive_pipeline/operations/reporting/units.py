"""Quantities as people read them."""

from rich.filesize import decimal


def size(number_of_bytes: float) -> str:
    return decimal(round(number_of_bytes))
