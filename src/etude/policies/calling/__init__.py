"""Calls sync and async code from any thread: on one shared event loop, and under time limits.

Policies, judges and environments all run through it. It also tells a user's errors from faults of the machinery.
"""
