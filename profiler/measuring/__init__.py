"""The experiments: a job's profile, groups of jobs together, and trials of thread settings."""
