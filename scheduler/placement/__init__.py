"""Placement: a pure function of a pod, a cluster and a predictor."""
