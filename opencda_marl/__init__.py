"""PCMA Traffic: preference-conditioned learners for signal-free intersections."""
