import types

import numpy as np
import pytest

import lissom
from lissom import f32, i64, ops
from support.programs import assert_like_python, plain, vm_for

X = np.float32([1, 2, 3, 4])


def test_branches_and_short_circuits():
    @lissom.function
    def classify(x: f32["n"], k: int):
        if 0 <= k < len(x) and x[k] > 2:
            y = x * 2
        elif not k or k in (7, -9):
            y = x[:1]
        else:
            y = -x if k % 2 else x
        return y, k or 5

    assert_like_python(classify, *[(X, k) for k in (0, 1, 3, 4, 7, -9, -3)], (X[:0], 0))


def test_loops_with_break_continue_else_and_return():
    @lissom.function
    def search(n: int, limit: int):
        total = 0
        for i in range(2, n):
            for j in range(2, i):
                if i % j == 0:
                    break
            else:
                if i == 5:
                    continue
                total += i
            if total > limit:
                return -total
        while total % 7:
            total -= 1
        return total

    assert_like_python(search, (0, 9), (12, 1000), (30, 1000), (30, 40))


def test_ranges_in_all_directions():
    @lissom.function
    def digits(start: int, stop: int, step: int):
        forward = backward = 0
        for i in range(start, stop, step):
            forward = forward * 10 + i
        for i in reversed(range(start, stop, step)):
            backward = backward * 10 + i
        return forward, backward

    assert_like_python(digits, (1, 8, 3), (8, 1, -2), (3, 3, 1), (5, 0, 1), (0, 5, -1), (0, 6, 2))
    with pytest.raises(lissom.ExecutionError, match=r"test_control.py:\d+: the step of a range"):
        vm_for(digits).run(0, 1, 0)


def test_a_loop_carried_tensor_grows():
    @lissom.function
    def triangle(x: f32[4], n: i64[()]):
        rows = ops.zeros((0, 4))
        while len(rows) < n:
            rows = ops.concatenate([rows, (x + rows.sum(axis=0))[None]])
        return rows

    assert_like_python(triangle, (X, np.array(0)), (X, np.array(5)))


def test_rows_zip_and_enumerate():
    @lissom.function
    def weigh(a: f32["n", 2], b: f32["m"]):
        total = ops.zeros(2)
        for i, (row, weight) in enumerate(zip(reversed(a), b), 1):  # noqa: B905
            total = total + row * weight * i
        return total

    assert_like_python(
        weigh, (X.reshape(2, 2), X), (X.reshape(2, 2), X[:1]), (X.reshape(2, 2), X[:0])
    )


def test_a_loop_over_captured_layers_is_unrolled_and_packs_their_weights():
    sizes = [(4, 48), (48, 32), (32, 2)]
    layers = [types.SimpleNamespace(w=np.ones(shape, np.float32)) for shape in sizes]

    @lissom.function
    def network(x: f32["n", 4], skip: int):
        for number, layer in enumerate(layers):
            x = x @ layer.w
            if number == skip:
                continue
            x = x + 1
        return x

    assert_like_python(network, (X[None], 1), (X[None], 9))
    assert "pack_panels" not in lissom.compile(network).graph_json


def test_a_zero_that_becomes_a_float():
    @lissom.function
    def running(x: f32["n"]):
        total, seen = 0, []
        for value in x:
            seen = lissom.prelude.Cons(total, seen)
            total = total + value
        return total, seen

    assert plain(vm_for(running).run(X / 2)) == (5, [3, 1.5, 0.5, 0])


@lissom.function
def is_even(n: int) -> bool:
    return True if n == 0 else is_odd(n - 1)


@lissom.function
def is_odd(n):
    if n == 0:
        return False
    return is_even(n - 1)


def test_mutual_tail_recursion_is_deeper_than_the_stack_limit():
    assert_like_python(is_even, (0,), (7,))
    assert plain(vm_for(is_even).run(5_000_001)) is False


def test_recursion_infers_its_result():
    @lissom.function
    def doubled(x, n):
        return x if n <= 0 else doubled(ops.concatenate([x, x + 1]), n - 1) * 2

    @lissom.function
    def main(x: f32[4], n: int):
        return doubled(x, n), doubled(x[:1], 2)

    assert_like_python(main, (X, 0), (X, 3))


def test_named_sizes_relate_arguments_and_results():
    @lissom.function
    def add(a: f32["n"], b: f32["n"]) -> f32["n"]:
        for _ in range(2):
            a = a + b
        return a

    @lissom.function
    def main(x: f32["p"], y: f32["q"]):
        return add(x, y)

    vm = vm_for(main)
    with pytest.raises(
        lissom.ExecutionError, match="argument 'b' of add has 1 on axis 0, but must have 4"
    ):
        vm.run(X, X[:1])
    assert plain(vm.run(X, X)) == [3, 6, 9, 12]


def test_an_int_overflows_with_an_error_and_a_tensor_wraps():
    @lissom.function
    def square(n: int):
        return n * n

    @lissom.function
    def wrapped(n: i64[()]):
        return n * n

    vm = vm_for(square, wrapped)
    with pytest.raises(lissom.ExecutionError, match="overflow"):
        vm.run(2**40)
    assert plain(vm.invoke("wrapped", 2**40)) == 0


def test_assert_and_raise():
    @lissom.function
    def check(n: int) -> None:
        assert n != 1
        if n > 2:
            raise ValueError(f"{n} is {{too}} large")

    vm = vm_for(check)
    with pytest.raises(lissom.ExecutionError, match="assertion failed: n != 1"):
        vm.run(1)
    with pytest.raises(lissom.ExecutionError, match=r"ValueError: 3 is \{too\} large"):
        vm.run(3)
    assert vm.run(2) is None


def test_an_endless_loop_meets_its_timeout():
    @lissom.function
    def forever(x: f32[4]):
        while True:
            x = ops.tanh(x) + 1
            if x[0] > 5:
                x = x * 0

    with pytest.raises(lissom.TimeLimitError):
        lissom.VirtualMachine(lissom.compile(forever), timeout=0.5).run(X)


def test_ten_million_iterations_take_constant_memory():
    @lissom.function
    def count(x: f32[16], n: int):
        v = ops.zeros(16)
        for _ in range(n):
            v = v + x
        return v

    vm, ones = vm_for(count), np.ones(16, np.float32)
    vm.run(ones, 10)
    peak = vm.memory_stats()["peak_bytes"]
    assert plain(vm.run(ones, 10_000_000)) == [1e7] * 16
    assert vm.memory_stats()["peak_bytes"] == peak


def test_several_functions_strings_tuples_and_fixed_inputs():
    @lissom.function
    def swap(pair: tuple[str, tuple[f32["n"], f32["n"]]], first: bool):
        name, (a, b) = pair
        return (a if first else b, name if first else "zweites \u00df"), (a + b,)

    @lissom.function
    def scale(x: f32["n"], factor: float, *, offset: int = 1):
        return x * factor + offset

    exe = lissom.compile([swap, scale], params={"offset": 3}, shapes={"x": (4,)})
    assert exe.globals == ["main", "swap", "scale"]
    assert exe.get_function_params("scale") == ["x", "factor"]
    vm, pair = lissom.VirtualMachine(exe), ("h\u00e9", (X, -X))
    for first in (True, False):
        assert plain(vm.run(pair, first)) == plain(swap(pair, first))
    assert plain(vm.invoke("scale", X, 0.5)) == [3.5, 4, 4.5, 5]
    with pytest.raises(lissom.InputError, match="has 2 on axis 0"):
        vm.invoke("scale", X[:2], 1)


def test_an_int_never_wraps_into_a_narrow_tensor():
    @lissom.function
    def pick(x: lissom.u8[()], n: int):
        return x if x > 5 else n

    vm = vm_for(pick)
    assert plain(vm.run(1, 255)) == 255
    with pytest.raises(lissom.ExecutionError, match="400 does not fit in uint8"):
        vm.run(1, 400)


def test_a_captured_numpy_scalar_keeps_its_dtype():
    factor, count, yes = np.int32(100), np.int64(2), np.True_

    @lissom.function
    def scale(x: lissom.i8["n"]):
        y = ops.zeros(count, lissom.i32)
        for _ in range(count):
            y = y + x[:count] * factor
        return y if yes else -y, yes + yes

    assert_like_python(scale, (np.int8([5, 100, 1]),))


def test_the_message_of_an_assert_that_holds_is_not_evaluated():
    @lissom.function
    def check(xs: i64["n"], i: int):
        assert i >= len(xs) or xs[i] > 0, f"bad {xs[i]}"

    vm = vm_for(check)
    assert vm.run([1, -2], 3) is None
    with pytest.raises(lissom.ExecutionError, match="bad -2"):
        vm.run([1, -2], 1)


def test_a_result_of_one_element_is_a_number():
    @lissom.function
    def compare(a: int, b: int):
        return a > b, a / b, ops.zeros(2)

    greater, ratio, vector = vm_for(compare).run(1, 2)
    assert (bool(greater), int(greater), float(ratio)) == (False, 0, 0.5)
    assert (vector == 0).all()
    with pytest.raises(lissom.Error, match="not one number"):
        bool(vector)


def test_builtins_over_lengths_that_are_only_known_at_run_time():
    @lissom.function
    def main(x: f32["n"], xs: list[int], n: int):
        found = (n in xs, 3 not in range(n), any(k > n for k in xs), all(x > n))
        longer = [n, *xs]
        return found, sum(x), sum(range(n)), len(range(1, n, 2)), xs[0] + xs[-1], longer + xs

    assert_like_python(main, (X, [1, 5, 2], 5), (X[:0], [7], 0))


@pytest.mark.parametrize(
    "lines",
    [
        [
            "def main(a: int, b: int):\n    match a, b:",
            *(f"        case ({i}, {i + 1}) if b > a: return {i}" for i in range(16)),
            "        case _: return -1",
        ],
        [
            "def main(a: int): return _f0(a)\ndef _f16(a): return a",
            *(
                f"def _f{i}(a): return _f{i + 1}(a) if a % {i + 2} else -_f{i + 1}(a + 1)"
                for i in range(16)
            ),
        ],
        [
            "def main(a: int, b: int):",
            *["    a, b = max(a - b, b), min(a + 1, b * 2)"] * 40,
            "    return a",
        ],
    ],
    ids=["match", "inlining", "arithmetic"],
)
def test_code_does_not_grow_exponentially(tmp_path, lines):
    (tmp_path / "program.lir").write_text("\n".join(lines))
    assert lissom.compile(tmp_path / "program.lir").bytecode.count("\n") < 10_000


def test_a_starred_name_takes_the_rest():
    @lissom.function
    def main(n: int):
        first, *middle, last = n, n + 1, n + 2, n + 3
        match first, last:
            case (_, _, _, *_):
                return [n], middle
            case (a, *none, b):
                return [a, b, len(none)], middle

    assert_like_python(main, (5,))


def test_numpy_reads_a_range_as_its_items():
    @lissom.function
    def main(x: f32[4]):
        first, second = (v * 2 for v in x[:2])
        return max(range(5)), ops.array(range(4)), x[range(2)], ops.sum(range(6)), first - second

    assert_like_python(main, (X,))


def test_pythons_sum_adds_in_the_dtype_of_its_items():
    @lissom.function
    def main(codes: lissom.u8["n"], rows: list[lissom.bool_[2]]):
        return sum(codes), codes.sum(), sum(codes > 0), sum(rows)

    with np.errstate(over="ignore"):
        assert_like_python(main, (np.uint8([200, 100]), [np.array([True, False])] * 3))


def test_comparing_a_scalar_with_an_int_gives_numpys_bool():
    @lissom.function
    def main(token: i64[()]):
        return 1 if ~(token == 2) & (token < 5) else 0

    assert_like_python(main, *[(np.int64(token),) for token in (1, 2, 7)])
