"""Runs an executable beside a reference, to find where its answer first goes wrong."""
