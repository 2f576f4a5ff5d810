"""Measures compiled models. Nothing here is public yet."""
