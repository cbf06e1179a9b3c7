"""The deployment gate."""
