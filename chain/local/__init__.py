"""The path between processes on one node, through shared memory."""
