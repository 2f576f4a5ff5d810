"""Lissom behind other engines' interfaces: what runs a session's model, and `torch.compile`."""
