"""The tiled schedule of attention, and its parts that all devices share."""
