"""From a fused group to its stages, and rules that pick a fast schedule for them."""
