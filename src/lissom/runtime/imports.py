"""Makes imports on first use safe against a fork on another thread."""

import os
from _thread import RLock  # `threading` takes longer to import than a model to load

IMPORT_LOCK = RLock()
"""Hold it around such an import, and a fork waits for the import to end.

Otherwise the child inherits the module's own lock, and hangs when it imports that module.
"""

os.register_at_fork(
    before=IMPORT_LOCK.acquire,
    after_in_parent=IMPORT_LOCK.release,
    after_in_child=IMPORT_LOCK.release,
)
