"""Experiments on the tuner and on `lissom suite compare`. Models are timed by `lissom suite`."""
