"""How a forest is stored.

The table of nodes holds siblings in pairs, with their fields interleaved. A node is named by the
position of its first field, so its sibling is the next number. A leaf is its own child.

| field | in a decision | in a leaf |
|---|---|---|
| `BOUND` | The second child is taken if `key & mask` exceeds it. | `~n`, which exceeds all keys |
| `COLUMN` | `encoding * features + feature` | 0 |
| `CHILD` | The first child | The leaf itself |
| `PAYLOAD` | The mask | See `Leaves`, which also explains `n`. |

The table of trees has each one's root and depth, the deepest first.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

from lissom.compiler.loop.scalar import Fn
from lissom.compiler.ops.forest.keys import KeyEncoding

BOUND, COLUMN, CHILD, PAYLOAD = range(0, 8, 2)
PAIR = 8
"""The words of two siblings."""
MAX_TARGETS = 1 << 16
MAX_WALKS = 16


class Leaves(enum.Enum):
    """Where a leaf's votes are."""

    SINGLE = enum.auto()
    """The payload has the bits of one weight, for target `n`."""
    DENSE = enum.auto()
    """The payload is the position in `weights` of a weight for each target."""
    SPARSE = enum.auto()
    """The payload is the position in `weights` of `n` pairs of a target and a weight."""


@dataclass(frozen=True)
class ForestLayout:
    features: int
    """How many of a row's features the trees may read."""
    encodings: tuple[KeyEncoding, ...]
    targets: int
    leaves: Leaves
    reducer: Fn
    steps: int
    """The sum of the trees' depths."""

    @property
    def columns(self) -> int:
        return self.features * len(self.encodings)

    @property
    def has_masks(self) -> bool:
        """Otherwise each mask has all bits set."""
        return KeyEncoding.ONE_HOT in self.encodings


def group_size(trees: int) -> int:
    """How many trees a row goes down at once. Trees without votes must fill the last group."""
    groups = -(-trees // MAX_WALKS)
    return -(-trees // groups)
