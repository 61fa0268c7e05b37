"""The profiler as it runs in a pod, inside the job's own image."""
