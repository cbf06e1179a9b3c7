"""The logs of an agent that runs elsewhere: recording them, and reading them as episodes."""
