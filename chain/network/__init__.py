"""The path between nodes, through ZeroMQ."""
