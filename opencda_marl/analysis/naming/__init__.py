"""Assigns each stored evaluation its method, task and condition. Start at `pipeline.py`."""
