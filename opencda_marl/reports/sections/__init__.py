"""Builds the sections that a report shows for each task and condition."""
