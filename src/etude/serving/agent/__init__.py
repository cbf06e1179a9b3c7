"""The trained agent with its tools, for people: in Python, behind the server, and on a page."""
