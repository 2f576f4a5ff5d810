import pytest

from fuzz.run import check


@pytest.mark.parametrize("number", range(15))
def test_random_onnx_graph(number, any_width):
    check(f"{any_width} {number}", any_width)


@pytest.mark.parametrize("seed", [228, 1572])
def test_graphs_that_once_failed(seed):
    check(seed, "host")
