"""The body of the child process that compiles one module.

Its time and memory are measured, so it must not import the suite's records, which load pydantic.
"""

import warnings
from pathlib import Path
from typing import Any

from lissom import api
from lissom.errors import TuningWarning
from lissom.measure.resources import peak_memory
from lissom.runtime.files import save
from lissom.suite.sources import ModelSource


def compile_here(
    source: ModelSource, options: dict[str, Any], file: Path
) -> tuple[int, int, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        exe = api.compile(source.model(), **options)
    save(exe, file)
    notes = [str(x.message) for x in caught if x.category is TuningWarning]
    return len(exe.primitive_ops), peak_memory(), notes
