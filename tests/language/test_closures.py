from collections.abc import Callable

import numpy as np

import lissom
from lissom import f32
from lissom import prelude as p
from support.programs import assert_like_python, plain, vm_for

X = np.float32([1, 2, 3, 4])


def test_known_functions_are_inlined_and_fused():
    @lissom.function
    def twice(f, x):
        return f(f(x))

    @lissom.function
    def main(x: f32["n"], k: float):
        return twice(lambda y: y * k + x, x)

    assert_like_python(main, (X, 2.0))
    exe = lissom.compile(main)
    assert len(exe.primitive_ops) == 1
    assert "closure" not in exe.bytecode


def test_nested_functions_bind_late_and_call_each_other():
    @lissom.function
    def main(n: int, step: int):
        def down(k):
            return 0 if k <= 0 else scale + up(k - step)

        def up(k, step=1):
            return down(k + step)

        scale = 2
        first = down(n)
        scale = 3
        return first, down(n)

    assert_like_python(main, (0, 2), (9, 3))


def test_a_function_chosen_at_run_time():
    @lissom.function
    def main(x: f32["n"], k: int):
        f = (lambda y: y + k) if k > 0 else (lambda y: y[:1] * x)
        return f(f(x))

    assert_like_python(main, (X, 3), (X, 0))
    assert "call_closure" in lissom.compile(main).bytecode


def test_closures_in_data_and_as_results():
    @lissom.data
    class Layer:
        apply: Callable[[f32[4]], f32[4]]

    @lissom.function
    def shift(amount: int) -> Callable[[f32[4]], f32[4]]:
        return lambda x: x + amount

    @lissom.function
    def main(x: f32[4], n: int):
        layers = [Layer(lambda y: y * y)]
        for i in range(n):
            layers = p.Cons(Layer(shift(i)), layers)
        return p.foldl(lambda y, layer: layer.apply(y), x, layers)

    assert plain(vm_for(main).run(X, 3)) == [16, 25, 36, 49]


def test_a_composition_that_grows_in_a_loop():
    @lissom.function
    def adder(k):
        return lambda n: n * 10 + k

    @lissom.function
    def main(count: int):
        f = adder(9)
        for i in range(count):
            f = p.compose(adder(i), f)
        return f(0)

    vm = vm_for(main)
    assert [plain(vm.run(count)) for count in (0, 4)] == [9, 90123]


def test_continuation_passing():
    @lissom.function
    def factorial(n, then):
        return then(1) if n == 0 else factorial(n - 1, lambda rest: then(n * rest))

    @lissom.function
    def main(n: int):
        return factorial(n, lambda result: result)

    assert_like_python(main, (0,), (1,), (10,))


def test_a_map_within_a_map():
    @lissom.function
    def main(rows: list[list[int]], x: f32[2]):
        return p.map(lambda row: p.map(lambda k: x * k, row), rows)

    assert plain(vm_for(main).run([[1], [], [2, 3]], X[:2])) == [[[1, 2]], [], [[2, 4], [3, 6]]]


def test_a_default_keeps_the_value_that_it_had():
    @lissom.function
    def main(n: int):
        def add(x, k=n):
            return x + k

        double = lambda x, k=n * 2: x + k  # noqa: E731
        for _ in range(2):
            n = n + 100
        return add(n), add(n, 1), double(n)

    assert_like_python(main, (3,))


def test_comprehensions():
    @lissom.function
    def main(x: f32[4], n: int, xs: list[int]):
        i = 100
        stacked = lissom.ops.stack([x * i for i in range(4) if i != 2])
        pairs = [(a, b + i) for a, b in enumerate(xs) if b % 2 if a]
        triangle = [[i * j for j in range(i)] for i in range(n)]
        return stacked, pairs, triangle, [v for v in x if v > n], sum(k * k for k in range(n)), i

    assert_like_python(main, (X, 0, []), (X, 3, [1, 2, 3, 5]))


def test_a_tail_call_through_a_closure_takes_no_stack():
    @lissom.function
    def count(n: int, steps: int) -> tuple[int, int]:
        again = (lambda k: count(k, steps + 1)) if n % 2 else (lambda k: count(k, steps + 3))
        return (n, steps) if n == 0 else again(n - 1)

    assert plain(vm_for(count).run(2_500_000, 0)) == (0, 5_000_000)


def test_closures_from_a_loop_that_have_values_of_their_own():
    @lissom.function
    def scaler(factor):
        return lambda x: x * factor

    @lissom.function
    def main(n: int):
        by_default = [lambda x, i=i: x * i for i in range(3)]
        by_call = [scaler(i) for i in range(n)]
        at_once = [(lambda: i * n)() for i in range(n)]  # noqa: PLC3002
        return by_default[1](n), by_call[2](n), at_once

    assert_like_python(main, (4,))


OFFSET = 1


def shifted(n: int):
    return [i + OFFSET for i in range(n)]


def test_a_global_in_a_comprehension_is_not_looked_up_where_the_function_is_decorated():
    OFFSET = 100  # noqa: F841, N806
    assert_like_python(lissom.function(shifted), (2,))
