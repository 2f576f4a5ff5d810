"""Child processes: `child` starts one, and `pool` calls functions in them with time limits.

Neither loky (3.7) nor Pebble (5.2) can take this package's place. Both start processes through
`multiprocessing`, which refuses to do so in a daemonic process, such as a data loader's worker,
and neither kills a busy worker when its parent is killed. loky has no time limit for a task, and
one dead worker fails all tasks. Pebble's workers must be forked, which is unsafe with threads, or
else run the `__main__` module again.
"""
