"""Plays episodes: a policy in an environment, under limits."""
