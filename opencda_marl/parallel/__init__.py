"""Worker processes, stop signals and resource limits."""
