"""Reports, their statistics, and checks of an environment."""
