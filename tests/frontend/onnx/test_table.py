import re
from pathlib import Path

from lissom.frontend.onnx.operators import CONVERTERS
from lissom.frontend.onnx.table import operator_table


def test_the_docs_list_exactly_the_supported_operators():
    page = (Path(__file__).parents[3] / "docs" / "operators.md").read_text()
    for text in (page, operator_table()):
        assert re.findall(r"^\| ([A-Z]\w*) \| \d", text, re.MULTILINE) == sorted(CONVERTERS)
