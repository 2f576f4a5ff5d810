"""Writes a CMake project that links an executable, and the native core, into a C program."""

import os
import re
from pathlib import Path

from lissom import _core
from lissom.errors import Error
from lissom.runtime.generated_files import write_generated
from lissom.runtime.paths import PathLike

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
    files = {file: memoryview(text.encode()) for file, text in texts.items()}
    try:
        files |= {f"{name}.lsm": image, **_runtime_sources()}
        write_generated(root / f".{name}.exported.sha256", files)
    except OSError as error:
        raise Error(f"cannot export to '{root}': {error.strerror or error}") from error


def _runtime_sources() -> dict[str, memoryview]:
    return {
        f"{_RUNTIME}/{path.relative_to(_SOURCES)}": memoryview(path.read_bytes())
        for path in sorted(_SOURCES.rglob("*"))
        if path.is_file()
    }
