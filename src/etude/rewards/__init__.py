"""Sources of reward beside an environment's own: judges, reward models and reward programs."""
