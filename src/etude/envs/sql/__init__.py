"""Text-to-SQL on a SQLite file, a Spider-style folder of them, or the embedded shop database."""

from etude.envs.sql.env import SqlEnv

__all__ = ["SqlEnv"]
