from lissom.compiler.sym import Symbol
from lissom.frontend.tensors.joining import SizeJoiner

N, M, LOCAL = Symbol("n"), Symbol("m"), Symbol("local")


def joiner(reusable=()):
    return SizeJoiner("s{}".format, lambda s: s not in (LOCAL, *reusable), reusable)


def test_equal_sizes_stay_and_equal_pairs_share_a_symbol():
    sizes = joiner()
    joined = map(sizes.join, (3, N + 1, N, N, M, LOCAL), (3, N + 1, M, M, N, LOCAL))
    assert [*map(str, joined)] == ["3", str(N + 1), "s0", "s0", "s1", "s2"]
    assert sizes.join(N, M, unrelated=True) == Symbol("s3")
    assert len(sizes.symbols) == 4


def test_a_symbol_of_an_earlier_join_is_reused_only_once():
    sizes = joiner(reusable=[N])
    assert [*map(sizes.join, (N, N, N), (N + 1, N + 1, N))] == [N, N, Symbol("s1")]
