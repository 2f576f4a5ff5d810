"""The language of `@lissom.function` and `.lir` files, traced into graph IR.

Tracing interprets a function's syntax tree over symbolic `values`. What is known at compile time
stays a Python value. A loop, or code that several paths reach after a jump, becomes a function that
is entered by tail calls. The `types` at such joins start narrow, and tracing repeats until they
stop widening: see `lattice` and `program`. Last, `aliasing` checks that each `+=` means what it
does in Python. Start reading at `entry`, and then `statements` and `expressions`.
"""
