"""What a forked child may do with the sessions and pools of its parent: nothing.

Their threads do not exist in the child, and their sockets are shared with the parent, so even
closing one there would end it for both. Nor are gRPC's and Dask's objects finalised in the child,
since the frames of those threads still refer to them.
"""

import os

from lissom.rpc.errors import RemoteError


class Owner:
    """The process that made an object."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    @property
    def is_current(self) -> bool:
        return self._pid == os.getpid()

    def check(self, subject: str) -> None:
        if not self.is_current:
            raise RemoteError(
                f"{subject} belongs to the process that this one was forked from: "
                "open a new one here"
            )
