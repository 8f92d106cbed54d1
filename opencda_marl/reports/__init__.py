"""Builds the HTML report, its charts, and animated replays."""
