"""The run directory: its manifest, checkpoints, migrations and consistency checks."""
