"""Tools for those who work on Lissom. None is installed with it."""
