"""The run folder, episode files, and readers of users' files."""
