"""Draws query plans at random, in about the proportions in which people ask for them. It runs no query."""
