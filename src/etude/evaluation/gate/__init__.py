"""The deployment gate: it passes a candidate only on evidence that it is not worse than the baseline."""
