"""Training methods, a file each. A method chooses the episodes to play, and the weight of each of their tokens."""
