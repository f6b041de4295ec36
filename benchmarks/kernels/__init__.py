"""Single ops in this process, with no wire: their speed and their errors."""
