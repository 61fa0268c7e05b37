"""Say why a job is slow. `examine` watches it, and each check reads what was seen."""
