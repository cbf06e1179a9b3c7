"""Votes among several episodes of a task, and the agreement below which an agent says that it doesn't know."""
