"""The sessions that a server holds, and when they end."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .session import Session, Studio

UNUSED_SECONDS = 24 * 3600
CLOSED_SECONDS = 55 * 60  # a closed tab that is reopened by then finds its work
CLOSED_FILL_SECONDS = 10  # a reload is back by then


@dataclass
class Lease:
    session: Session
    used_at: float
    closed_at: float = float("inf")


class Sessions:
    """Only a tab's own word counts as closing it. Silence may be a lost connection, or a sleeping laptop."""

    def __init__(self, studio: Studio, root: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self.studio, self._root, self._clock = studio, root, clock
        self._leases: dict[str, Lease] = {}

    def start(self) -> Session:
        session = Session(self.studio, self._root)
        self._leases[session.id] = Lease(session, self._clock())
        return session

    def find(self, session_id: str, *, uses: bool) -> Session | None:
        """Any request shows that the tab is open, but only one that `uses` the session puts off its end."""
        if (lease := self._leases.get(session_id)) is None:
            return None
        self._leases[session_id] = Lease(lease.session, self._clock() if uses else lease.used_at)
        return lease.session

    def note_closed(self, session_id: str) -> None:
        if (lease := self._leases.get(session_id)) is not None:
            lease.closed_at = self._clock()

    def sweep(self) -> None:
        now = self._clock()
        for session_id, lease in list(self._leases.items()):
            if now - lease.used_at > UNUSED_SECONDS or now - lease.closed_at > CLOSED_SECONDS:
                self._leases.pop(session_id).session.close()
            elif now - lease.closed_at > CLOSED_FILL_SECONDS and (run := lease.session.run) and not run.offer.done():
                lease.session.cancel()
