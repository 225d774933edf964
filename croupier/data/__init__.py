"""Rows in memory, data sets on disk, and the readers that make them from files."""
