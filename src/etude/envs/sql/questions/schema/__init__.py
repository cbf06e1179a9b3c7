"""What a database is about: its entities, their attributes and links, and the words for them."""
