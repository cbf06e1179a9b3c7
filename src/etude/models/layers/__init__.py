"""A file for each kind of layer that Etude computes itself."""
