"""The kinds of database that `--data` can name. `lookup.py` chooses among them."""
