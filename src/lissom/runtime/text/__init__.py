"""Strings and maps, which Python handles around the kernels. See docs/internals/strings.md."""
