"""Makes this host's clock wrong. The servers are other processes, so theirs stays right."""

import sys
import time
from datetime import datetime

_RIGHT_TIME = time.time


def set_clock_off(monkeypatch, hours):
    """For `time.time` everywhere, and for `datetime.now` in our own modules."""

    class Wrong(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(time.time(), tz)

    monkeypatch.setattr(time, "time", lambda: _RIGHT_TIME() + hours * 3600)
    for name, module in list(sys.modules.items()):
        if name.startswith("archive_pipeline.") and getattr(module, "datetime", None) is datetime:
            monkeypatch.setattr(module, "datetime", Wrong)
