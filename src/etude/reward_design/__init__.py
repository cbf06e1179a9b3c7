"""Designs a reward from a goal in words: a model writes candidates, a critic checks them, and trials rank them."""
