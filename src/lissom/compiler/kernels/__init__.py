"""From a fused group of nodes to the stages that compute it, for any device."""
