"""The nouns, the settings and the errors. Nothing here imports a model library."""
