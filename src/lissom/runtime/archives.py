"""Writes arrays, under any names, to a `.npz` file."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.runtime.paths import PathLike, write_atomically

_USER_DEFINED = 2  # `dtype.isbuiltin` of a type from outside NumPy


def write_archive(path: PathLike, arrays: Mapping[str, NDArray[Any]]) -> None:
    # `np.savez` would take an array named "file" for its own argument.
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # `.npy` cannot store ml_dtypes' types, such as bfloat16. float32 holds them all.
                portable = (
                    array.astype(np.float32) if array.dtype.isbuiltin == _USER_DEFINED else array
                )
                np.save(member, portable)
    write_atomically(path, contents.getbuffer())
