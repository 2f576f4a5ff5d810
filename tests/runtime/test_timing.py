import types

import numpy as np
import pytest

import lissom
from lissom import _core
from runtime.programs import F32, adder, machine

TICK = 2.0**-10  # seconds: just under a millisecond, and exact in binary


class Script:
    """A clock that moves only when told, and a log of what the timing loop did."""

    def __init__(self, call_seconds):
        self.call_seconds = call_seconds
        self.time = 0.0
        self.log = ""

    def now(self):
        self.log += "|"
        return self.time

    def sleep(self, seconds):
        self.log += "z"
        self.time += seconds

    def prepare(self):
        self.log += "p"
        self.time += 64

    def call(self):
        self.time += self.call_seconds(self.log.count("c"))
        self.log += "c"

    def run(self, number, repeat, min_repeat_ms=0, cooldown_ms=0, repeats_to_cooldown=1):
        options = _core.TimingOptions(
            number, repeat, min_repeat_ms, cooldown_ms, repeats_to_cooldown, cache_flush_bytes=4096
        )
        return _core.time_callable(self.call, (), {}, options, self.prepare, self)

    def batches(self):
        return [len(batch) for batch in self.log.split("|")[1::2]]


def test_one_warm_up_is_discarded_and_repeats_are_averaged():
    script = Script(lambda index: [100, 1, 3, 5, 9][index])
    assert script.run(number=2, repeat=2) == ((2, 7), 2)
    assert script.log == "cp|cc|p|cc|"


def test_a_short_repeat_is_filled_and_the_number_kept():
    script = Script(lambda _: TICK)
    assert script.run(number=2, repeat=3, min_repeat_ms=100) == ((TICK,) * 3, 103)
    assert script.batches() == [2, 103, 103, 103]
    assert script.log.count("p") == 3


def test_the_number_grows_by_at_least_the_golden_ratio():
    script = Script(lambda _: TICK)
    script.run(number=100, repeat=1, min_repeat_ms=100)
    assert script.batches() == [100, 162]


def test_a_clock_that_reads_zero_ends():
    results, number = Script(lambda _: 0).run(number=1, repeat=3, min_repeat_ms=100)
    assert results == (0, 0, 0)
    assert number < 1000


def test_cool_downs_fall_between_repeats():
    script = Script(lambda _: 1)
    assert script.run(1, repeat=4, cooldown_ms=500, repeats_to_cooldown=2) == ((1,) * 4, 1)
    assert script.log == "cp|c|p|c|zp|c|p|c|"


def test_time_evaluator_passes_arguments_on():
    calls = []
    evaluate = lissom.time_evaluator(
        lambda x, y: calls.append((x, y)), lissom.cpu(), 2, 2, f_preproc=calls.append
    )
    result = evaluate(1, y=2)
    assert calls == [(1, 2), 1, (1, 2), (1, 2), 1, (1, 2), (1, 2)]
    assert (len(result.results), result.number) == (2, 2)


def test_a_vm_function_is_timed_with_its_inputs_converted_once():
    class Counted:
        conversions = 0

        def __array__(self, dtype=None, copy=None):
            self.conversions += 1
            return np.ones(4, F32)

    vm, value, prepared = machine(adder()), Counted(), []
    evaluate = lissom.time_evaluator(vm["main"], number=5, repeat=3, f_preproc=prepared.append)
    assert len(evaluate(value, b=np.ones(4)).results) == len(prepared) == 3
    assert vm.memory_stats()["allocations"] == 1 + 5 * 3
    assert value.conversions == 1


def test_errors_pass_through_the_loop():
    add = machine(adder())["main"]
    with pytest.raises(ZeroDivisionError):
        lissom.time_evaluator(divmod)(1, 0)
    with pytest.raises(ZeroDivisionError):
        lissom.time_evaluator(add, f_preproc=lambda a, b: 1 / 0)([1], [2])
    with pytest.raises(lissom.InputError):
        lissom.time_evaluator(add)([1], [2, 3])


@pytest.mark.parametrize(
    "options",
    [{"number": 0}, {"repeat": 1.5}, {"min_repeat_ms": np.nan}, {"repeats_to_cooldown": 0}],
)
def test_bad_options_are_named(options):
    with pytest.raises(lissom.Error, match=next(iter(options))):
        lissom.time_evaluator(print, **options)


def test_a_result_summarises_itself_in_milliseconds():
    result = lissom.BenchmarkResult((0.001, 0.002, 0.006), number=5)
    assert str(result) == "mean 3 ms, median 2 ms, std 2.16 ms, min 1 ms, max 6 ms (3 × 5 calls)"


def test_what_prepares_a_repeat_is_not_timed():
    clock, prepared = types.SimpleNamespace(time=0.0), []
    clock.now = lambda: clock.time

    def spend(seconds):
        clock.time += seconds

    clock.sleep = spend
    options = _core.TimingOptions(2, 3, 0, 500, 1, 4096)
    prepare = lambda: prepared.append(spend(100))  # noqa: E731
    assert _core.time_callable(spend, (0.25,), {}, options, prepare, clock) == ((0.25,) * 3, 2)
    assert len(prepared) == 3


@lissom.function
def double(repeat: lissom.f32["n"]) -> lissom.f32["n"]:  # noqa: F821
    return repeat * 2


@pytest.mark.parametrize("end_to_end", [False, True])
def test_benchmark_converts_its_inputs_once_unless_end_to_end(end_to_end):
    conversions = []

    class Input:
        def __array__(self, dtype=None, copy=None):
            conversions.append(1)
            return np.ones(3, np.float32)

    vm = lissom.VirtualMachine(lissom.compile(double))
    result = vm.benchmark(lissom.cpu(), Input(), repeat=3, number=2, end_to_end=end_to_end)
    assert (len(result.results), result.number) == (3, 2)
    assert len(conversions) == (1 + 3 * 2 if end_to_end else 1)


def test_benchmark_takes_stored_inputs_and_refuses_unknown_names():
    vm = lissom.VirtualMachine(lissom.compile(double))
    vm.set_input("main", np.ones(3))
    assert len(vm.benchmark(lissom.cpu()).results) == 5
    assert vm.benchmark(lissom.cpu(), {"repeat": np.ones(3)}, min_repeat_ms=1).number > 5
    with pytest.raises(lissom.InputError, match="'repeats' is no option"):
        vm.benchmark(lissom.cpu(), np.ones(3), repeats=3)
    with pytest.raises(lissom.Error, match="expected a device"):
        vm.benchmark(np.ones(3))


def test_a_kernel_is_timed_inside_its_function(tmp_path):
    exe, prepared = lissom.compile(double), []
    [kernel] = exe.lib.values()
    timer = lissom.time_evaluator(kernel, lissom.cpu(), repeat=3, f_preproc=prepared.append)
    assert len(timer(np.ones(3)).results) == len(prepared) == 3
    exe.lib.export_library(tmp_path / "kernels")
    [bare] = lissom.load_module(tmp_path / "kernels").values()
    with pytest.raises(lissom.Error, match="no bytecode"):
        lissom.time_evaluator(bare, lissom.cpu())(np.ones(3))
