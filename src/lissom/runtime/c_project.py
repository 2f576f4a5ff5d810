"""Writes a CMake project that links an executable, and the native core, into a C program."""

import os
import re
import shutil
from pathlib import Path

from lissom import _core
from lissom.errors import Error
from lissom.runtime.paths import PathLike, write_atomically

_SOURCES = Path(_core.__file__).with_name("native")
_RUNTIME = "lissom"
_MARK = "Written by Lissom's export_c"

_HEADER = """\
/* {mark}. */
#pragma once

#include <lissom.h>

#ifdef __cplusplus
extern "C"
#endif
lissom_status {name}_load(lissom_executable** executable);
"""

_SOURCE = """\
/* {mark}. The assembler needs this folder on its include path. */
#include "{name}.h"

__asm__(".pushsection .rodata.{name}_image, \\"a\\"\\n"
        ".balign {alignment}\\n"
        "{name}_image:\\n"
        ".incbin \\"{name}.lsm\\"\\n"
        ".popsection\\n");
extern const char {name}_image[] __attribute__((visibility("hidden")));

lissom_status {name}_load(lissom_executable** executable) {{
  return lissom_load_memory({name}_image, {size}u, executable);
}}
"""

_CMAKE = """\
# {mark}, for '{name}'.
cmake_minimum_required(VERSION 3.18)
project({name} LANGUAGES C CXX)

if(NOT TARGET lissom::lissom)
  add_subdirectory({runtime})
endif()

add_library({name} STATIC {name}.c)
set_target_properties({name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
set_source_files_properties({name}.c PROPERTIES OBJECT_DEPENDS "${{PROJECT_SOURCE_DIR}}/{name}.lsm")
target_compile_options({name} PRIVATE -fno-lto "-Wa,-I${{PROJECT_SOURCE_DIR}}")
# Only for #include "...", so that the header cannot hide a system one of its name.
target_compile_options({name} PUBLIC "-iquote${{PROJECT_SOURCE_DIR}}")
target_link_libraries({name} PUBLIC lissom::lissom)
"""

_MAX_LINKED_BYTES = 2**31 - 2**28
"""A program's code reaches its data by 32-bit offsets."""


def write_project(folder: PathLike, name: str, image: memoryview) -> None:
    is_identifier = isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    if not is_identifier or name.lower().startswith(_RUNTIME):
        raise Error(f"name must be a C identifier that does not start with 'lissom', not {name!r}")
    if not isinstance(folder, str | os.PathLike):
        raise Error(f"expected the path of a folder, not {type(folder).__name__}")
    if len(image) > _MAX_LINKED_BYTES:
        raise Error(f"{len(image):,} bytes are too many to link: save it, and use lissom_load")
    root = Path(folder)
    fields = {"name": name, "mark": _MARK, "runtime": _RUNTIME}
    texts = {
        "CMakeLists.txt": _CMAKE.format(**fields),
        f"{name}.h": _HEADER.format(**fields),
        f"{name}.c": _SOURCE.format(**fields, size=len(image), alignment=_core.ALIGNMENT),
    }
    try:
        _refuse_to_overwrite(root, texts, [f"{name}.lsm", _RUNTIME])
        root.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            write_atomically(root / file, memoryview(text.encode()))
        write_atomically(root / f"{name}.lsm", image)
        binding = shutil.ignore_patterns("python")
        shutil.copytree(_SOURCES, root / _RUNTIME, ignore=binding, dirs_exist_ok=True)
    except OSError as error:
        raise Error(f"cannot export to '{root}': {error.strerror or error}") from error


def _refuse_to_overwrite(root: Path, texts: dict[str, str], others: list[str]) -> None:
    """Only an earlier export of the same name is replaced."""
    found = [file for file in (*texts, *others) if (root / file).exists()]
    for file in found:
        if file in texts:
            is_ours = (root / file).read_bytes().startswith(texts[file].split("\n")[0].encode())
        else:
            is_ours = "CMakeLists.txt" in found
        if not is_ours:
            raise Error(f"refusing to overwrite '{root / file}': export to a folder of its own")
