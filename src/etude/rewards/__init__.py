"""Rewards that need no labels: judges, and the reward model that learns from them."""
