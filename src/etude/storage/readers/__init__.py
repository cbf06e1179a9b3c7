"""The readers of users' files: tasks, tables, JSON and settings."""
