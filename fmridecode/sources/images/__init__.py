"""Volumes, surfaces and region series: their headers, timing and values."""
