"""Judges, which score the episodes of a group with no gold answer."""
