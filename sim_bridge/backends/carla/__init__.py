"""The CARLA backend, and its co-simulation with SUMO."""
