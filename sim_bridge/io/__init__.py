"""Atomic writes, the file and kernel caches, XML and CSV readers, and progress messages."""
