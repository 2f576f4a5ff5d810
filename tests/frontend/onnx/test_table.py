from pathlib import Path

from lissom.frontend.onnx.table import operator_table


def test_the_docs_list_exactly_the_supported_operators():
    page = (Path(__file__).parents[3] / "docs" / "operators.md").read_text()
    assert page == operator_table() + "\n"
