"""Simulated studies, written as real files so that they go through the same readers."""
