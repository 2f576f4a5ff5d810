import math
import statistics

from lissom.compiler.backends.cpu.target import find_target
from lissom.compiler.loop.statements import LoopKind
from lissom.measure.statistics import Ratio
from lissom.tuning.allocation import BudgetAllocator
from lissom.tuning.cost_model import CostModel
from lissom.tuning.search import Search
from lissom.tuning.variants import VariantCompiler
from lissom.tuning_file.records import trace_text
from support.onnx_models import compilation
from support.tuning import dense_model

TARGET = find_target("x86-64-v3")


def search(model, *, from_default=True):
    compiler = VariantCompiler(compilation(dense_model(), TARGET.name), "main")
    [kernel] = compiler.kernels({})
    sizes = dict.fromkeys(kernel.definition.sizes, 200)
    space = compiler.backend.search_space(kernel.definition, sizes, 2, from_default=from_default)
    return Search(space, model)


def test_the_start_comes_first_and_nothing_comes_twice():
    plain = search(CostModel(), from_default=False)
    traces = [trace_text(x.schedule.trace) for _ in range(3) for x in plain.propose(6)]
    assert traces[0] == "[]"
    assert len(set(traces)) == 18


def test_the_model_learns_what_its_guess_cannot_know():
    def time_on_an_odd_machine(candidate):
        """It likes four accumulators of half a vector, which no real one does."""
        nest = next(x for x in candidate.schedule.nests.values() if x.stage.reduced)
        lanes = math.prod(nest.limit(x) for x in nest.loops if nest.kind(x) is LoopKind.VECTOR)
        return 1 + abs(math.log2(lanes / 4)) + (not nest.prefetch) / 2

    guided, rounds = search(CostModel(), from_default=False), []
    for _ in range(8):
        candidates = guided.propose(8)
        rounds.append([*map(time_on_an_odd_machine, candidates)])
        for candidate, time in zip(candidates, rounds[-1], strict=True):
            guided.tell(candidate, time)
    assert statistics.median(rounds[0]) >= 2
    assert statistics.median(rounds[-1] + rounds[-2]) <= 1.5


def test_rounds_go_to_heavy_kernels_and_to_those_that_gain():
    def rounds_of(gain_of_light):
        allocator, counts = BudgetAllocator({"heavy": 4.0, "light": 1.0}), {"heavy": 0, "light": 0}
        for _ in range(40):
            counts[key := allocator.next()] += 1
            allocator.update(key, (1 - gain_of_light) ** counts[key] if key == "light" else 1, 2.0)
        return counts["light"]

    assert 4 <= rounds_of(0) <= 10
    assert rounds_of(0.05) > 2 * rounds_of(0)


def test_a_ratio_is_bounded_as_the_sign_test_says():
    # Of ten fair coins, at most one is heads 1.1% of the time, and at most two 5.5%.
    assert Ratio.of(range(1, 11), 0.05) == Ratio(5.5, 2, 9)
    assert Ratio.of(range(1, 11), 0.06) == Ratio(5.5, 3, 8)
    assert Ratio.of([0.1, 0.2, 0.3], 0.05).high == math.inf
