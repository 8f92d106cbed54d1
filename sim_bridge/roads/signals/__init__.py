"""Computes a signal plan with protected turns from a junction's geometry and demand."""
