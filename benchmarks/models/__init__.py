"""Whole programs through the SDK."""
