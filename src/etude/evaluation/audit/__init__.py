"""Looks for reward hacking: in an environment before training, and in a run during and after it."""
