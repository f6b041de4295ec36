"""The two clients, with a method for each op, and `local`."""
