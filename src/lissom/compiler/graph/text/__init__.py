"""Prints graph IR as in docs/reference/text-form.md. `frontend.ir_text` reads it back."""

from lissom.compiler.graph.text.module import HEADER, VERSION, module_text

__all__ = ["HEADER", "VERSION", "module_text"]
