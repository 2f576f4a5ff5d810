"""The programs. Each uses its library as that library's manual shows, and knows nothing of Lissom.

Importing one loads its models from the current folder. Its `run` does one job, and returns a list
of results that convert to arrays.
"""
