"""The bridge, with its vehicle table, outcome detection and episode records."""
