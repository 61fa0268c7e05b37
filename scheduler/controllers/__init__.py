"""Controllers act on the cluster between kube-scheduler's calls. `core` decides, and they call the API."""
