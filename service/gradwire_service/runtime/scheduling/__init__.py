"""When a call may go on, and on which thread."""
