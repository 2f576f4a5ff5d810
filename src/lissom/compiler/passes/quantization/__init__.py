"""Passes for quantised tensors: those that a model has, and those that `precision` asks for."""
