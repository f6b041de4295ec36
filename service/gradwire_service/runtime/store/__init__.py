"""What callers leave on the server between calls."""
