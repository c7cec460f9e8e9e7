"""A TCP proxy on loopback that really cuts and stalls connections."""

import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from archive_pipeline.demo.sandbox import LOOPBACK
from archive_pipeline_tests.support.waiting import wait_until

# The statement on its way to the server, and its confirmation on the way back. The NUL ends the message,
# and keeps READ COMMITTED from matching.
COMMIT = b"COMMIT\x00"
_LONGEST_PATTERN = 256


@dataclass(eq=False)
class Trigger:
    pattern: bytes
    action: str | Callable
    sender: str
    when: str
    following: bytes | None
    skip: int
    times: int
    fired: int = 0
    primed: set = field(default_factory=set)

    def disarm(self):
        self.times = 0

    def wait(self, timeout=60):
        wait_until(lambda: self.fired, f"the proxy to see {self.pattern}", timeout=timeout)

    def matches(self, link, sender, tail, data):
        def seen(pattern):
            # The tail of what came before is for a pattern that straddles two reads.
            return pattern in tail[max(0, len(tail) - len(pattern) + 1) :] + data

        if self.following and seen(self.following):
            self.primed.add(link)
        if not self.times or sender != self.sender or not seen(self.pattern):
            return False
        if self.following and link not in self.primed:
            return False
        self.primed.discard(link)
        if self.skip:
            self.skip -= 1
            return False
        self.times -= 1
        return True


class Link:
    """One client's connection, and ours to the server for it."""

    def __init__(self, client, server):
        self.sockets = {"client": client, "server": server}
        self.flowing = threading.Event()
        self.flowing.set()

    def stall(self):
        self.flowing.clear()

    def cut(self):
        for end in self.sockets.values():
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.flowing.set()


class Proxy:
    """Stands before one server. `database` is the way through it."""

    def __init__(self, database):
        self._target = (database.host, database.port)
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self.database = self.route(database)
        self._lock = threading.Lock()
        self._links = set()
        self._triggers = []
        self._refusing = self._stalling = self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def route(self, database):
        """The way through the proxy to another database of the same server."""
        return replace(database, port=self.port)

    def point_at(self, database):
        """Lead new connections to that database's server, as after a failover."""
        self._target = (database.host, database.port)

    def cut(self, *, refuse=False):
        """Close every connection. With `refuse`, close new ones too, until `resume`."""
        with self._lock:
            self._refusing = refuse
            for link in self._links:
                link.cut()

    def cut_clients(self):
        """Close the client's end of each stalled connection. The server's end stays open until `cut`."""
        with self._lock:
            for link in self._links:
                if not link.flowing.is_set():
                    link.sockets["client"].shutdown(socket.SHUT_RDWR)

    def stall(self):
        """Pass nothing on, for old or new connections, until `resume`. They stay open."""
        with self._lock:
            self._stalling = True
            for link in self._links:
                link.stall()

    def resume(self):
        with self._lock:
            self._refusing = self._stalling = False
            for link in self._links:
                link.flowing.set()

    def on(self, pattern, action="cut", *, sender="client", when="before", following=None, skip=0, times=1):
        """Act when the "client" or the "server" sends these bytes, "before" or "after" passing them on.

        `action` is "cut" or "stall", for that connection, or a function to call while its traffic waits.
        `following` counts only matches on a connection that has carried those bytes since its last match.
        The first `skip` matches pass. A commit that never arrives is `on(COMMIT)`; one that is made but
        never confirmed is `on(COMMIT, sender="server")`. Returns a `Trigger`, with `fired` and `wait()`.
        """
        assert sender in ("client", "server") and when in ("before", "after")
        assert action in ("cut", "stall") or callable(action)
        assert max(len(pattern), len(following or b"")) <= _LONGEST_PATTERN
        trigger = Trigger(pattern, action, sender, when, following, skip, times)
        with self._lock:
            self._triggers.append(trigger)
        return trigger

    def _accept(self):
        while not self._closing:
            if select.select([self._listener], [], [], 0.02)[0]:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = Link(client, server)
            with self._lock:
                if self._refusing or self._closing:
                    return
                if self._stalling:
                    link.stall()
                self._links.add(link)
            answers = threading.Thread(target=self._pump, args=[link, "server", "client"], daemon=True)
            answers.start()
            self._pump(link, "client", "server")
            answers.join()
            with self._lock:
                self._links.remove(link)

    def _pump(self, link, sender, receiver):
        tail = b""
        try:
            with suppress(OSError):
                while data := link.sockets[sender].recv(1 << 16):
                    link.flowing.wait()
                    with self._lock:
                        due = [each for each in self._triggers if each.matches(link, sender, tail, data)]
                    tail = (tail + data)[-_LONGEST_PATTERN:]
                    self._forward(link, link.sockets[receiver], data, due)
            # A stalled link doesn't pass on the news that one end has gone, either.
            link.flowing.wait()
        finally:
            link.cut()

    def _forward(self, link, receiver, data, due):
        for trigger in due:
            if trigger.when == "before":
                self._fire(trigger, link)
        link.flowing.wait()
        later = [trigger for trigger in due if trigger.when == "after"]
        if later:
            link.stall()  # Or the answer to these bytes could slip through before we act.
        receiver.sendall(data)
        for trigger in later:
            self._fire(trigger, link)

    def _fire(self, trigger, link):
        link.stall()
        if trigger.action == "cut":
            trigger.fired += 1  # Counted first, as the client may look as soon as it is cut off.
            link.cut()
            return
        if callable(trigger.action):
            trigger.action()
        trigger.fired += 1
        if callable(trigger.action) and not self._stalling:
            link.flowing.set()
