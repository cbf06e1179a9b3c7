"""Trains variants with several seeds, and compares them."""
