"""The language of `@lissom.function` and `.lir` files, traced into graph IR.

Tracing interprets a function's syntax tree over symbolic values. What is known at compile time
stays a Python value. A loop, or code after a branch that may have left, becomes a function that
is reached by tail calls. The types at such joins start narrow, and tracing repeats until they
stop widening: see `program`. Last, `aliasing` checks each `+=` against what Python would do.
"""
