"""The SQL that Etude's sessions on MySQL and MariaDB read: standard quotes, `||` for joining texts, and no escapes.

So `quoted` and `literal` are right for every database, and a model's habits from SQLite carry over.
"""

from sqlglot import TokenType, exp
from sqlglot.dialects.mysql import MySQL
from sqlglot.generators.mysql import MySQLGenerator
from sqlglot.parsers.mysql import MySQLParser

SQL_MODE = "ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT"


class AnsiMySqlParser(MySQLParser):
    """Reads `||` as joining texts, which binds tighter there than any arithmetic."""

    EXPONENT = {**MySQLParser.EXPONENT, TokenType.DPIPE: exp.DPipe}  # noqa: RUF012


class AnsiMySqlGenerator(MySQLGenerator):
    """Writes `||` as it was read, where MySQL's own generator writes `CONCAT`."""

    def dpipe_sql(self, expression: exp.DPipe) -> str:
        return self.binary(expression, "||")


class AnsiMySql(MySQL):
    """MySQL under `SQL_MODE`. Defining the class registers it with `sqlglot`, as `ansimysql`."""

    Parser = AnsiMySqlParser
    Generator = AnsiMySqlGenerator

    class Tokenizer(MySQL.Tokenizer):
        QUOTES = ["'"]  # noqa: RUF012
        IDENTIFIERS = ['"', "`"]  # noqa: RUF012
        STRING_ESCAPES = ["'"]  # noqa: RUF012
