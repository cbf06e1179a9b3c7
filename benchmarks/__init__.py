"""Etude beside other trainers. See `docs/performance.md`."""
