"""Reads exact graph IR, as `lissom.compiler.graph.text` prints it, from Python's syntax tree.

Nothing in the file is executed: each name is looked up in a table of what may stand there.
"""

from lissom.frontend.ir_text.module import is_ir, read_module

__all__ = ["is_ir", "read_module"]
