"""Reads models from other formats and builds graph IR."""
