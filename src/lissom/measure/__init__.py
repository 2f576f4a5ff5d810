"""Timing and checking models: the sampler, statistics and tolerances. It needs no compiler."""
