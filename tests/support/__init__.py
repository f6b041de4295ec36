"""What the tests share: servers, raw callers, exact values and the table of ops."""
