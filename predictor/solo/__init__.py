"""Estimate a profile for a job that has not been measured."""
