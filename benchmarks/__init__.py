"""Etude beside other trainers. See `docs/results.md`."""
