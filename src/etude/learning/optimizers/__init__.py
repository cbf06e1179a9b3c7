"""Muon, and the whitening of steps."""
