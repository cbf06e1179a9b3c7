"""The local engine: a `transformers` model that computes every distinct token once."""
