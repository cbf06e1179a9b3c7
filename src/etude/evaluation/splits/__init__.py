"""Keeps held-out tasks out of training."""
