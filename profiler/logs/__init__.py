"""Read progress from what jobs print and log, chunk by chunk, so that size and unfinished ends do no harm."""
