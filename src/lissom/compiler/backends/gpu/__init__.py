"""Schedule rules for GPUs, in terms of work-groups and local memory, for any GPU language."""
