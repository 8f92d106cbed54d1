"""The schema of a profile, and the code that locates, merges and validates profiles."""
