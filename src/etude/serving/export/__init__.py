"""Writes a run as a model that needs no Etude."""
