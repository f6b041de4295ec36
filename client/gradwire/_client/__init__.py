"""The two clients, their kept tensors, and the requests that their methods make."""
