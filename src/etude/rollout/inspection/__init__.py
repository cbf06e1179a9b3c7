"""Reads an environment class: its tools, rewards, options and hooks. Each mistake in it is an `EtudeError`."""
