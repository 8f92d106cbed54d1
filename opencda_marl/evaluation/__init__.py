"""Evaluates a policy on held-out traffic, and writes and formats the results."""
