"""The same decoder again on other cuts of the same events: pairs, longer windows, less data."""
