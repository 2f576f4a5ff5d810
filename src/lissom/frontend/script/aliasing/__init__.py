"""Refuses an augmented assignment whose change Python would show through another name.

Compiled values never change, so `x += y` rebinds `x`, whereas Python changes an array or a list in
place. The two agree as long as nothing else reads the old value afterwards. The tracer records what
each expression was in `observations`. `check` then interprets the program once more, over the sets
in `sharing`, which tell what may lie in the same memory.
"""
