"""Lets a step have something read with no slot and no transaction, such as the cold tier's files.

1. The step calls `without_slot`, which ends it with an exception. That ends its transactions too.
2. `Permit.run` releases the slot, does the reads, and keeps their results.
3. It repeats the step, and now `without_slot` returns those results at once.

Each call costs a repetition of the step, so ask for all files in one. If the repeated step asks for more
files, as after a freeze, only those are read.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")
# The results of one step's reads, by question and then by source.
Answers = dict[Hashable, dict[Hashable, Any]]

_answers: ContextVar[Answers | None] = ContextVar("answers", default=None)


class SlotlessWork(Exception):
    """The reads that a step needs before it can go on. Only `Permit.run` catches it."""

    def __init__(self, question: Hashable, reads: Mapping[Hashable, Callable[[], object]]) -> None:
        self.question, self.reads = question, reads


def without_slot(question: Hashable, reads: Mapping[Hashable, Callable[[], Result]]) -> list[Result]:
    """Returns the result of each read. Outside a step, it simply calls them.

    The `question` and a read's key must together have all that its result depends on, and be the same when
    the step is repeated. A read returns None if its source has gone. A step never gets that result: it is
    repeated, and must then ask for the sources that there are now.
    """
    if (answers := _answers.get()) is None:
        return [read() for read in reads.values()]
    known = answers.setdefault(question, {})
    if needed := {source: read for source, read in reads.items() if known.get(source) is None}:
        raise SlotlessWork(question, needed)
    return [known[source] for source in reads]


@contextmanager
def in_a_step(answers: Answers) -> Iterator[None]:
    """Makes `without_slot` use `answers` on this thread, until the block ends."""
    token = _answers.set(answers)
    try:
        yield
    finally:
        _answers.reset(token)
