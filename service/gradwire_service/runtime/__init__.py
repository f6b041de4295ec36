"""What happens to a call between its decoded body and its result."""
