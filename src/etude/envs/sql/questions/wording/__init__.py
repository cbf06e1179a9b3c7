"""Words a query plan as an English question, in one of many ways."""
