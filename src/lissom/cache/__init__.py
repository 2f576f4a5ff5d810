"""What compilations keep on disk for later ones. docs/guides/cache.md describes it.

The cache only saves time. A missing or damaged entry is a miss, and one that cannot be written is
left out. Nothing here imports the compiler, so a hit starts as quickly as a saved file does.
"""
