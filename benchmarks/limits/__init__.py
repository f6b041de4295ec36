"""What a server spends on large, wrong, slow or many requests."""
