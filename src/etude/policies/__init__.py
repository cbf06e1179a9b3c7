"""Whatever produces the next turn: a local model, a remote endpoint or a script."""
