from typing import Generic, TypeVar

import numpy as np
import pytest

import lissom
from lissom import f32, ops
from lissom import prelude as p
from lissom.prelude import Cons, List, Nil, Nothing, Option, Some
from support.programs import assert_like_python, plain, vm_for

K, V = TypeVar("K"), TypeVar("V")
A, B, C = np.float32([[1, 2, 3, 4], [0, 1, 0, 1], [2, 2, 2, 2]])


@lissom.data
class Leaf:
    value: lissom.f32[4]


@lissom.data
class Node:
    left: "Leaf | Node"
    right: "Leaf | Node"


@lissom.function
def total(tree: Leaf | Node) -> lissom.f32[4]:
    match tree:
        case Leaf(value):
            return value
        case Node(left, right):
            return lissom.ops.tanh(total(left) + total(right))


TREES = [Leaf(A), Node(Leaf(A), Leaf(B)), Node(Leaf(A), Node(Leaf(B), Leaf(C)))]
TREES += [Node(TREES[1], TREES[2]), Node(TREES[2], Leaf(C))]


def test_a_tree_is_walked(target):
    vm = lissom.VirtualMachine(lissom.compile(total, target))
    for tree in TREES:
        np.testing.assert_allclose(vm.run(tree).numpy(), total(tree), rtol=1e-6)


def test_a_tree_100000_deep():
    tree = Leaf(A)
    for _ in range(100_000):
        tree = Node(tree, Leaf(B))
    fixed_point = A
    for _ in range(100_000):
        fixed_point = np.tanh(fixed_point + B)
    np.testing.assert_allclose(vm_for(total).run(tree).numpy(), fixed_point, atol=1e-3)


def test_nested_patterns_guards_and_data_as_results(tmp_path):
    @lissom.function
    def rotate(tree: Leaf | Node):
        match tree:
            case Node(Node(a, b), c):
                return Node(a, Node(b, c))
            case Node(Leaf(x), right=Leaf(y) as kept) if x[0] > y[0]:
                return Node(kept, Leaf(x + y))
            case Node(_, Node() | Leaf()):
                return tree.right
            case Leaf():
                return Leaf(tree.value * 2) if isinstance(tree, Leaf) else tree

    assert_like_python(rotate, *[(tree,) for tree in TREES])
    lissom.save(lissom.compile(rotate), tmp_path / "rotate.lsm")
    vm = lissom.VirtualMachine(lissom.load(tmp_path / "rotate.lsm"))
    assert plain(vm.run(vm.run(TREES[3]))) == plain(rotate(rotate(TREES[3])))


def test_matching_tuples_numbers_and_bools():
    @lissom.function
    def pick(n: int, flag: bool):
        match n % 3, flag:
            case (0, True):
                result = 10
            case (1 | 2, False):
                result = 20
            case (rest, True):
                result = rest
            case (_, False):
                result = -1
        return result + n

    assert_like_python(pick, *[(n, flag) for n in range(4) for flag in (True, False)])


def test_a_generic_class_defined_in_a_function():
    @lissom.data
    class Entry(Generic[K, V]):
        key: K
        value: V
        rest: "Option[Entry[K, V]]"

    @lissom.function
    def find(entry, key):
        while entry.key != key:
            match entry.rest:
                case Some(following):
                    entry = following
                case Nothing():
                    return Nothing()
        return Some(entry.value)

    @lissom.function
    def main(table: Entry[int, f32["n"]], key: int):
        return find(Entry(0, A[:1], Some(table)), key), find(Entry(1.5, "x", Nothing()), 1.5)

    table = Entry(1, A, Some(Entry(2, B[:3], Nothing())))
    assert_like_python(main, *[(table, key) for key in range(4)])


def test_the_prelude():
    @lissom.function
    def main(xs: List[f32[4]], at: int):
        sums = p.map(lambda x: x.sum(), xs)
        return (
            (p.hd(xs), p.length(p.tl(xs)), p.nth(xs, at), p.sum(xs)),
            (p.update(sums, at, 0), p.filter(lambda s: s > 5, sums), p.rev(sums)),
            p.foldl(lambda n, s: n * 100 + s, 0, sums),
            p.foldr(lambda s, n: n * 100 + s, 0, sums),
            p.compose(lambda n: n + 1, lambda n: n * at)(7),
        )

    vm = vm_for(main)
    assert plain(vm.run([A, B, C], 1)) == (
        ([1, 2, 3, 4], 2, [0, 1, 0, 1], [3, 5, 5, 7]),
        ([10, 0, 8], [10, 8], [8, 2, 10]),
        100208,
        80210,
        8,
    )
    with pytest.raises(lissom.ExecutionError, match=r"test_data.py:\d+: .*hd of an empty list"):
        vm.run([], 0)
    with pytest.raises(lissom.ExecutionError, match="no element 3"):
        vm.run([A, B, C], 3)


def test_lists_as_python_writes_them():
    @lissom.function
    def main(xs: list[int]):
        match xs:
            case []:
                first = -1
            case [only]:
                first = only * 10
            case [a, b, *_]:
                first = a + b
        return first, len(xs), sum(xs), [1, 2] if xs else []

    assert_like_python(main, ([],), ([4],), ([4, 5, 6],))


def test_the_sum_of_no_tensors():
    @lissom.function
    def fixed(xs: List[f32[2]]):
        return p.sum(xs)

    @lissom.function
    def open_ended(xs: List[f32["n"]]):
        return p.sum(xs)

    vm = vm_for(fixed, open_ended)
    assert plain(vm.run([])) == [0, 0]
    assert plain(vm.invoke("open_ended", [A, A])) == [2, 4, 6, 8]
    with pytest.raises(lissom.ExecutionError, match="no known shape"):
        vm.invoke("open_ended", [])


def test_a_million_cells_are_built_folded_and_freed():
    @lissom.function
    def main(n: int):
        xs = Nil()
        for i in range(n):
            xs = Cons(ops.full(2, 1.0) * (i % 2), xs)
        return p.foldl(lambda a, x: a + x, ops.zeros(2), xs), p.foldr(lambda _, k: k + 1, 0, xs)

    vm = vm_for(main)
    assert plain(vm.run(1_000_000)) == ([500_000] * 2, 1_000_000)
    assert vm.memory_stats()["in_use_bytes"] == 0


def test_a_capture_outlives_its_failed_guard_but_not_its_failed_pattern():
    @lissom.function
    def main(n: int):
        a = b = 100
        match n, n % 2:
            case (a, 1) if a > 5:
                return -1, -1
            case (b, 7):
                pass
            case (_, 0) | (3, _):
                b = b + a
            case _:
                pass
        return a, b

    assert_like_python(main, *[(n,) for n in range(8)])


def test_an_empty_linked_list_is_false():
    @lissom.function
    def main(n: int):
        return 1 if (Cons(n, Nil()) if n else Nil()) else 0

    assert_like_python(main, (0,), (1,))
