"""The converters, one module for each family of operators. Importing a module registers them.

The registry imports them as it needs them.
"""
