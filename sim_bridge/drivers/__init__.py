"""Rule-based drivers and path rules, which do not learn."""
