"""Runs an executable beside a reference, to find where its result first goes wrong."""
