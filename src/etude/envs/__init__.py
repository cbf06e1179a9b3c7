"""Built-in environments, written on the public API alone."""
