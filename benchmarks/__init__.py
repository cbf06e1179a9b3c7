"""Etude's speed and memory, alone and beside other libraries. See `docs/performance.md`."""
