"""Rewards from a goal in words: write, criticise, try, reflect, adapt."""
