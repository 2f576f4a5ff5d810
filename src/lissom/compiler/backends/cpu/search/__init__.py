"""The schedules that the tuner may try on a CPU, and the features that describe them."""
