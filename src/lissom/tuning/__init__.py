"""The auto-tuner, behind `lissom.tune`. docs/guides/tuning.md says how it works."""
