"""One self-contained HTML page on a sweep or a simulation."""
