"""The `rlsched` command: argument parsing and display only."""
