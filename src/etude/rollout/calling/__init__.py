"""Calls an environment's code under a time limit, and tells its errors from faults of the machinery."""
