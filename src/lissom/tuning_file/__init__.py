"""The tuning file, which the tuner writes and the compiler reads."""
