"""The steps that a call takes in any protocol: read its body, parse, compute and reply."""
