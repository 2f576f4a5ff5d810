import itertools
import random

import pytest

from lissom.compiler import sym
from lissom.compiler.emit.memory_plan import Temporary, plan_arena
from lissom.compiler.sym import Symbol

B, S = Symbol("b"), Symbol("s")


@pytest.mark.parametrize("seed", range(10))
def test_live_temporaries_never_overlap(seed):
    rng = random.Random(seed)
    sizes = [4, 4000, 12 * B, 400 * B * S, 4 * S * S, 8 * sym.floordiv(S + 1, 2)]
    if is_long := seed % 2:
        sizes += [4 * sym.floordiv(S + 1, n) for n in range(3, 60)]
    life, count = (60, 80) if is_long else (6, 25)
    temporaries = [
        Temporary(n, rng.choice(sizes), n, n + rng.randrange(life)) for n in range(count)
    ]
    arena = plan_arena(temporaries)
    assert (len(arena.sections) > 1) == is_long
    for point in ({B: 0, S: 0}, {B: 1, S: 900}, {B: 700, S: 1}):
        bases = [0, *itertools.accumulate(sym.evaluate(x, point) for x in arena.sections)]
        places = {t: arena.offsets[t.key] for t in temporaries}
        start = {t: bases[n] + sym.evaluate(offset, point) for t, (n, offset) in places.items()}
        end = {t: start[t] + sym.evaluate(t.nbytes, point) for t in temporaries}
        assert all(offset % 64 == 0 for offset in start.values())
        assert max(end.values()) <= bases[-1]
        for a, b in itertools.combinations(temporaries, 2):
            assert a.last < b.first or end[a] <= start[b] or end[b] <= start[a]


def test_a_chain_needs_two_slots():
    arena = plan_arena(Temporary(n, 64 * S, n, n + 1) for n in range(50))
    assert arena.sections == (128 * S,)
