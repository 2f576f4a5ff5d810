"""Stands where the native core is built, which Python prefers. It lets import-linter see it."""

raise ImportError("Lissom's native core is not built: run `pip install .` in the clone")
