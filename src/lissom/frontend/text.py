"""Reads a `.lir` file, which holds either a program in the language or exact graph IR."""

from __future__ import annotations

import codecs
import io
from pathlib import Path

from lissom.compiler.graph.ir import Module
from lissom.errors import CompileError
from lissom.frontend import ir_text
from lissom.frontend.script.entry import Params, Shapes, import_text
from lissom.frontend.script.source import SourceFile, parse


def import_text_file(path: Path, params: Params, shapes: Shapes) -> Module:
    source = SourceFile(str(path), _read_lines(path))
    tree = parse(source)
    if not ir_text.is_ir(tree):
        return import_text(source, tree, params, shapes)
    if params or shapes:
        raise CompileError(f"{path} holds exact IR, whose inputs params and shapes cannot change")
    return ir_text.read_module(tree, source.filename)


def _read_lines(path: Path) -> list[str]:
    try:
        content = path.read_bytes()
        # Windows editors and shells write a byte-order mark, and some write UTF-16.
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return io.StringIO(content.decode("utf-16" if wide else "utf-8-sig"), None).readlines()
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise CompileError(f"{path} is not text in UTF-8: {error}") from None
