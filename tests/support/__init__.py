"""Helpers, samples and oracles that several test modules share."""
