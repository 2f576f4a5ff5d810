"""Writes arrays, under any names, to a `.npz` file."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.runtime.paths import PathLike, write_atomically

_EXTENSION = 2  # `dtype.isbuiltin` of a type from outside NumPy


def write_archive(path: PathLike, arrays: Mapping[str, NDArray[Any]]) -> None:
    # `np.savez` would take an array named "file" for its own argument.
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # The format has no name for bfloat16 and its like, all of which float32 holds.
                portable = (
                    array.astype(np.float32) if array.dtype.isbuiltin == _EXTENSION else array
                )
                np.save(member, portable)
    write_atomically(path, contents.getbuffer())
