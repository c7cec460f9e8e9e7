"""The three kinds of etalon, and the names of their tables."""

from enum import StrEnum


class Kind(StrEnum):
    RECORD = "record"
    RELATION = "relation"
    CLASSIFIER = "classifier"

    @property
    def etalons(self) -> str:
        return f"{self}_etalons"

    @property
    def origins(self) -> str:
        return f"{self}_origins"

    @property
    def vistory(self) -> str:
        return f"{self}_vistory"
