"""Rules that pick a fast schedule for a CPU, from the structure of the stages."""
