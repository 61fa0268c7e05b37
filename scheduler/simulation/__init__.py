"""Replay a trace of jobs on a cluster, under our policy and others."""
