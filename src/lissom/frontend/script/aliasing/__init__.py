"""Alias analysis: refuses a `+=` whose effect Python would show through another name.

Compiled values never change, so `x += y` rebinds `x`, whereas Python changes an array or a list in
place. The two agree as long as nothing else reads the old value afterwards. The tracer records each
expression's category in `script.observations`. `check` and `evaluation` then interpret the program
abstractly, over the domain in `sharing`, which tells what may share memory.
"""
