"""Lets a step have something done with no slot and no transaction, such as reading the cold tier.

1. The step calls `without_slot`, which ends it with an exception. That ends its transactions too.
2. `Permit.run` releases the slot, does the work, and keeps the result.
3. It repeats the step, and now `without_slot` returns that result at once.

Each repetition has one more result, so the step gets through however slow the work is.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar, cast

Result = TypeVar("Result")

_results: ContextVar[dict[Hashable, object] | None] = ContextVar("results", default=None)


@dataclass
class SlotlessWork(Exception):
    """What a step needs before it can go on. Only `Permit.run` catches it."""

    key: Hashable
    work: Callable[[], object]


def without_slot(key: Hashable, work: Callable[[], Result]) -> Result:
    """Returns the result of `work`, which only reads. Outside a step, it simply calls it.

    `key` must have all that the result depends on, and be the same when the step is repeated.
    """
    if (results := _results.get()) is None:
        return work()
    if key not in results:
        raise SlotlessWork(key, work)
    return cast(Result, results[key])


@contextmanager
def in_a_step(results: dict[Hashable, object]) -> Iterator[None]:
    """Makes `without_slot` answer from `results` on this thread, until the block ends."""
    token = _results.set(results)
    try:
        yield
    finally:
        _results.reset(token)
