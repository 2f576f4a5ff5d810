"""Ensembles of decision trees: the primitive, its tables, and its two algorithms."""
