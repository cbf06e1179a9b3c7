"""A small reward model that learns from judged or labelled episodes."""
