"""Runs a policy in the simulation, and collects rollouts and episode records."""
