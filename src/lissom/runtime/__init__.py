"""Loads and runs executables. Depends on NumPy and the native core alone."""
