"""All that depends on a kind of device. Each back end is one `Backend` object."""
