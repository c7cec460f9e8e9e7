"""How much history the operator wants to keep live."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """A `keep` is the most revisions that an etalon keeps, unless its reads need more."""

    keep_single_period: int
    keep_multi_period: int
    skip_single_period: bool = False
    skip_multi_period: bool = False
