"""The scheduler's memory: the cluster, the pods that wait, and the room that is promised to them."""
