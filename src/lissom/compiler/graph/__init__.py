"""Graph IR: functional, typed, with symbolic dimensions."""
