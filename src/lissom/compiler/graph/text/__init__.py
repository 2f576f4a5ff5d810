"""Prints graph IR in the syntax of docs/text-form.md. `lissom.frontend.ir_text` reads it back."""

from lissom.compiler.graph.text.module import HEADER, VERSION, module_text

__all__ = ["HEADER", "VERSION", "module_text"]
