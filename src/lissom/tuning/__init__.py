"""The auto-tuner, behind `lissom.tune`. docs/tuning.md describes how its parts work together."""
