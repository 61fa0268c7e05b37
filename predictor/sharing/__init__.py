"""What jobs keep of their speed when they share CPUs or a GPU."""
