"""Demand from SUMO's route files."""
