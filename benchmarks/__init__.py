"""The standard cases, and the harness that races Lissom against other engines on them."""
