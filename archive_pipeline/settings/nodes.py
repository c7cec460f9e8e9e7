"""Parses node lists: `number:name:user@password:[database@]host[:port]`, separated by commas.

A list is split before its references are resolved, so that a referenced password may contain any character.
The splitting looks at a mask: the same text with every reference blanked out.

A password stays in its `Node`. It must never reach run config, a plan, a message or a command line. A
mistyped node can have its password in any field, so messages name a position and never quote the text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.properties import REFERENCE, References

FORMAT = "number:name:user@password:[database@]host[:port]"
DEFAULT_DATABASE = "unidata"
DEFAULT_PORT = 5432
MAX_LIST_LENGTH = 100_000

_HEAD = re.compile(r"\s*(?P<number>[\d\0]+)\s*:(?P<name>[^:@,]*):(?P<user>[^:@,]*)@")
_ANOTHER_HEAD = re.compile(r"[:@].*(?:\d:[^:@,]+:[^:@,]+@|,\s*\d+:)")
_HOST_LAST = re.compile(r":(?:[^:@]*@)?\s*(?:[\w./\0-]+|\[[^\[\]]+\])\s*(?::\s*[\d\0]+\s*)?\Z")
_LOCATION = re.compile(
    r"(?:(?P<database>[^:@,]*)@)?\s*"
    r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+(?:%\w+)?)\]|(?P<host>/[^:@,]*|(?!\d+\s*(?::|\Z))\w[\w.-]*))"
    r"\s*(?::\s*(?P<port>[0-9]{1,9}))?"
)
_USE_A_REFERENCE = "If a password contains @ : or a comma, give it as a reference such as #[db.password]."


@dataclass(frozen=True)
class Node:
    number: int
    name: str
    user: str
    password: str = field(repr=False)
    database: str
    host: str
    port: int

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host.lower()}:{self.port}/{self.database}"

    def __str__(self) -> str:
        return f"{self.name} ({self.user}@{self.address})"


@dataclass(frozen=True)
class Login:
    """A user and a password that replace those of every node in a list. None keeps the list's own."""

    user: str | None = None
    password: str | None = field(default=None, repr=False)


AS_LISTED = Login()


def parse_nodes(text: str, references: References, login: Login = AS_LISTED) -> tuple[Node, ...]:
    """Returns the nodes of a list, in order of their numbers. A blank list has none."""
    nodes = []
    for position, (entry, its_references) in enumerate(_entries(text, references), start=1):
        try:
            nodes.append(_parse_node(entry, its_references, login))
        except Refusal as cause:
            raise Refusal(f"Entry {position} of the list: {cause}") from None
    nodes.sort(key=lambda node: node.number)
    if (numbers := [node.number for node in nodes]) != list(range(len(nodes))):
        raise Refusal(
            f"The nodes are numbered {', '.join(map(str, numbers))}. Count from 0, with no gap or repeat."
        )
    for first, second in combinations(nodes, 2):
        if first.address == second.address:
            raise Refusal(f"Nodes {first.number} and {second.number} have the same host, port and database.")
    return tuple(nodes)


def _entries(text: str, references: References) -> Iterator[tuple[str, References]]:
    """Yields each node's text. A reference in a node's place stands for one node or for several."""
    if len(text) > MAX_LIST_LENGTH:
        raise Refusal(f"The list is over {MAX_LIST_LENGTH} characters long.")
    for entry in filter(None, map(str.strip, _split(text))):
        if reference := REFERENCE.fullmatch(entry):
            referent = references.follow(reference)
            yield from _entries(referent.text, referent.references)
        else:
            yield entry, references


def _split(text: str) -> Iterator[str]:
    """Cuts the list at its commas.

    A comma belongs to a password if it comes after `user@` and before the host, and no node starts after it.
    """
    mask = _mask(text)
    start = 0
    for comma in re.finditer(",", mask):
        head = _HEAD.match(mask, start, comma.start())
        if not head or _HOST_LAST.search(mask, head.end(), comma.start()) or _HEAD.match(mask, comma.end()):
            yield text[start : comma.start()]
            start = comma.end()
    yield text[start:]


def _mask(text: str) -> str:
    return REFERENCE.sub(lambda reference: "\0" * len(reference[0]), text)


def _parse_node(text: str, references: References, login: Login) -> Node:
    """Parses one node. A field that `login` replaces is not resolved: its secret may be out of our reach."""
    head = _HEAD.match(_mask(text))
    if not head:
        raise Refusal(f"It doesn't start with number:name:user@. A node is {FORMAT}. {_USE_A_REFERENCE}")

    def resolved(part: str) -> str:
        return references.resolve(text[slice(*head.span(part))]).strip()

    number, name, user = resolved("number"), resolved("name"), login.user or resolved("user")
    if not re.fullmatch("[0-9]{1,4}", number):
        raise Refusal("Its number must be a whole number from 0 to 9999.")
    if not (name and user):
        raise Refusal(f"Its {'user' if name else 'name'} is empty. A node is {FORMAT}.")
    password, location = _split_password(text[head.end() :], references)
    port = int(location["port"] or DEFAULT_PORT)
    if not 1 <= port <= 65535:
        raise Refusal("Its port must be from 1 to 65535.")
    return Node(
        number=int(number),
        name=name,
        user=user,
        password=references.resolve_password(password) if login.password is None else login.password,
        database=(location["database"] or "").strip() or DEFAULT_DATABASE,
        host=location["host"] or location["ipv6"],
        port=port,
    )


def _split_password(text: str, references: References) -> tuple[str, re.Match[str]]:
    """Returns the password as written, and the address. The first colon before an address divides them."""
    mask = _mask(text)
    for colon in re.finditer(":", mask):
        if location := _LOCATION.fullmatch(references.resolve(text[colon.end() :]).strip()):
            _refuse_swallowed_fields(mask[: colon.start()], location)
            return text[: colon.start()], location
    raise Refusal(
        f"It doesn't end with :[database@]host[:port] after the password. A node is {FORMAT}, "
        "with the colon even after an empty password, and no comment on its line."
    )


def _refuse_swallowed_fields(password: str, location: re.Match[str]) -> None:
    """Refuses a password that a typo has joined to the next fields. It could be sent to the wrong host."""
    if _ANOTHER_HEAD.search(password):
        raise Refusal(f"It runs into the next node. Separate nodes with a comma. {_USE_A_REFERENCE}")
    if location["database"] is None and re.search(":.*@" if location["port"] else ":", password):
        raise Refusal(
            f"Its port is not a number, or its host is an IPv6 address without [brackets]. {_USE_A_REFERENCE}"
        )
