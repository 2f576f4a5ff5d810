import pytest

from fuzz.run import check


@pytest.mark.parametrize("number", range(15))
def test_random_onnx_graph(number, any_width):
    check(f"{any_width} {number}", any_width)
