"""The SUMO backend."""
