"""One live job: start it or attach to it, follow its steps and its use, and press it."""
