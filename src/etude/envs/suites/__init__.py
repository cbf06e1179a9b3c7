"""Adapters to outside suites of tasks. Each imports its suite's package only when it is named."""
