"""Reads stored evaluations, groups them by method and task, and compares them."""
