"""Who may open a session: whoever has the server's token, or the one holder of a lease."""

import hashlib
import hmac
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from lissom.rpc.errors import StatusError


def digest_of(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


@dataclass
class Lease:
    """The right to one session, alone on the device, for the token with this digest."""

    digest: str
    is_claimed: bool = False
    ended: threading.Event = field(default_factory=threading.Event)


class Admission:
    def __init__(self, token: bytes, max_sessions: int) -> None:
        self._digest, self._max_sessions = digest_of(token), max_sessions
        self._lock = threading.Lock()
        self._sessions = 0
        self.lease: Lease | None = None
        self.has_waiters = False
        """Whether lease requests are queued. Direct sessions are then refused, so none starves."""

    @contextmanager
    def session(self, token: bytes) -> Iterator[None]:
        digest = digest_of(token)
        with self._lock:
            lease = self.lease
            if lease and not lease.is_claimed and hmac.compare_digest(digest, lease.digest):
                lease.is_claimed = True
            elif not hmac.compare_digest(digest, self._digest):
                raise StatusError(
                    "UNAUTHENTICATED", f"the token is {'wrong' if token else 'missing'}"
                )
            elif lease or self.has_waiters:
                raise StatusError("RESOURCE_EXHAUSTED", "the device is leased through its pool")
            elif self._sessions >= self._max_sessions:
                reason = f"it has {self._sessions} open, which is its limit"
                raise StatusError("RESOURCE_EXHAUSTED", reason)
            self._sessions += 1
        try:
            yield
        finally:
            with self._lock:
                self._sessions -= 1
                if lease:
                    self._end(lease)

    def offer(self, digest: str) -> Lease | None:
        """Creates a lease, or gives None while the device is in use."""
        with self._lock:
            if self._sessions or self.lease:
                return None
            self.lease = Lease(digest)
            return self.lease

    def withdraw(self, lease: Lease) -> None:
        """Ends a lease, unless its session has begun."""
        with self._lock:
            if not lease.is_claimed and self.lease is lease:
                self._end(lease)

    def _end(self, lease: Lease) -> None:
        self.lease = None
        lease.ended.set()
