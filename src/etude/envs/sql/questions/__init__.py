"""Questions about any database, with their queries. docs/sql-questions.md says how they are made."""
