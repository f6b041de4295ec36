"""From a decoded body to a program that is ready to run."""
