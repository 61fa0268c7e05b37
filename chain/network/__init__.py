"""The transport between nodes, through ZeroMQ."""
