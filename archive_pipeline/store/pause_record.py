"""Stores the pause as a line in the comment on our schema on live node 0, whose clock says when it ends."""

import json
from dataclasses import dataclass
from datetime import datetime

from psycopg import sql

from archive_pipeline.advice import Advice
from archive_pipeline.postgres.transaction import Transaction
from archive_pipeline.settings.moments import spelled
from archive_pipeline.store import schema_comment

_PREFIX = "archive-pipeline is paused. `archive-pipeline resume` removes this line: "
_COMMENT_AND_TIME = sql.SQL("SELECT {}, clock_timestamp(); ").format(schema_comment.COMMENT)


@dataclass(frozen=True)
class Pause:
    # The times keep the zone of whoever paused. Only a line that was edited by hand has no `since`.
    since: datetime | None
    until: datetime | None
    paused_by: str
    reason: str | None

    def __str__(self) -> str:
        """Returns one line, which is safe for a log or a terminal whatever the reason contains."""
        since = f" since {spelled(self.since)}" if self.since else ""
        until = f"until {spelled(self.until)}." if self.until else Advice.UNTIL_RESUMED
        reason = f" Reason: {self.reason}" if self.reason else ""
        text = f"paused by {self.paused_by}{since}, {until}{reason}"
        return "".join(each if each.isprintable() else " " for each in text)

    def as_json(self) -> dict[str, str | None]:
        since, until = (moment.isoformat() if moment else None for moment in (self.since, self.until))
        return {"since": since, "until": until, "paused_by": self.paused_by, "reason": self.reason}


def read_pause(home: Transaction, then: sql.SQL | None = None) -> Pause | None:
    """Returns the pause that is in force, if any. The statement `then` follows in the same round trip."""
    [(comment, now)] = home.rows(_COMMENT_AND_TIME + then if then else _COMMENT_AND_TIME)
    if (line := schema_comment.line_of(comment, _PREFIX)) is None:
        return None
    try:
        found = json.loads(line)
        since, until = (found[name] and datetime.fromisoformat(found[name]) for name in ("since", "until"))
        return None if until and until <= now else Pause(since, until, found["paused_by"], found["reason"])
    except (ValueError, LookupError, TypeError):
        # Someone wanted a pause, and we can't tell for how long.
        return Pause(None, None, f"an edited line in the comment on the schema {schema_comment.SCHEMA}", None)


def write_pause(home: Transaction, pause: Pause | None) -> Pause | None:
    """Stores the pause, or ends it if `pause` is None. Returns the pause that was in force before."""
    schema_comment.lock_comment(home)
    earlier = read_pause(home)
    if pause or earlier:
        # JSON in ASCII is one line whatever the reason holds, and fits any encoding of the database.
        schema_comment.write_line(home, _PREFIX, json.dumps(pause.as_json()) if pause else None)
    return earlier
