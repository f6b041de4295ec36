"""Functions from graphs to graphs: derivatives, and the forms that hold a body."""
