"""Loads a `transformers` model, checks it for the token tree, and gives it a LoRA adapter."""
