"""Runs a grid of profiles, settings and seeds, locally or on Ray, and tabulates the results."""
