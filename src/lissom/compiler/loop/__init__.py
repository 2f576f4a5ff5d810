"""Loop IR: what a kernel computes (stages), how (a schedule), and the loops that result."""
