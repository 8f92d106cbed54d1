"""Registries of the parts that a profile selects by name. None imports torch or a simulator."""
