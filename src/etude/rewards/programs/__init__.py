"""Rewards as data: arithmetic over named signals, which is never run as Python."""
