"""The version, in a module that any layer may import."""

import time

__version__ = "0.1.0"
IMPORTED_NS = time.time_ns()
"""Source files that are written after this time may not be the ones that this process runs."""
