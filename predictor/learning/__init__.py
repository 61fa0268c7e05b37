"""Fit models, and judge them on jobs that they never saw."""
