"""The reference solver, and the notes that it writes for a model to imitate."""
