import os
import uuid
from urllib.parse import urlsplit

import pymysql
import pytest
from pymysql.constants import CLIENT

MYSQL_SCHEMA = """
CREATE TABLE User (
    id int PRIMARY KEY, `Full Name` text, city varchar(20), paid decimal(6, 2), since date, `key` int, name text
);
CREATE TABLE `order` (id int PRIMARY KEY, buyer int, quantity int, FOREIGN KEY (buyer) REFERENCES User (id));
CREATE TABLE plain (a int) ENGINE = MyISAM;
INSERT INTO User WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < 40)
SELECT n, CONCAT('Näme ', n), CONCAT('City ', n % 5), n * 1.25, ADDDATE('2024-01-01', n), n, 'C:\\\\new' FROM t;
INSERT INTO `order` WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < 90)
SELECT n, n % 40 + 1, n FROM t;
CREATE FUNCTION add_row() RETURNS int DETERMINISTIC BEGIN INSERT INTO plain VALUES (1); RETURN 1; END;
CREATE FUNCTION spin() RETURNS int DETERMINISTIC BEGIN WHILE 1 DO SET @n = 1; END WHILE; RETURN 1; END;
"""


class MySqlServer:
    """A database whose account has every right on it, so that only Etude stands between a query and a write."""

    def __init__(self, admin_url):
        admin = urlsplit(admin_url)
        self.admin_url = admin_url
        self.name = f"etude_{uuid.uuid4().hex[:16]}"
        self.url = f"mysql://{self.name}:sesame@{admin.hostname}:{admin.port}/{self.name}"
        self.connection = pymysql.connect(
            host=admin.hostname,
            port=admin.port,
            user=admin.username,
            password=admin.password,
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )

    def execute(self, sql):
        """Run statements as the administrator, with `$name` for the name of the database and of its account."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql.replace("$name", self.name))
            return cursor.fetchall()


@pytest.fixture(scope="module", params=["ETUDE_MARIADB", "ETUDE_MYSQL"])
def mysql(request):
    if not os.environ.get(request.param):
        pytest.skip(f"{request.param} names no server. `.ci/mysql make test-slow` starts one.")
    server = MySqlServer(os.environ[request.param])
    with server.connection:
        server.execute("CREATE DATABASE $name CHARACTER SET utf8mb4; USE $name")
        server.execute("CREATE USER $name IDENTIFIED BY 'sesame'; GRANT ALL ON $name.* TO $name")
        server.execute(MYSQL_SCHEMA)
        yield server
        server.execute("DROP DATABASE $name; DROP USER $name")
