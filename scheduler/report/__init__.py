"""What became of the jobs of a sweep or a simulation, and one self-contained HTML page on it."""
