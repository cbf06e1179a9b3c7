"""Measures what training cost a model outside its domain."""
