"""What MariaDB and PostgreSQL share: a server in a temporary folder, and a fresh database on demand."""

import os
import shutil
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa


@contextmanager
def server_folder(name):
    """A folder, and the options that start a program in it as a user other than root."""
    with tempfile.TemporaryDirectory(prefix=f"{name}-") as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses root, and MariaDB wants to be told
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        yield Path(folder), options


class SqlServer:
    def __init__(self, url):
        self._engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")

    def answers(self):
        with suppress(sa.exc.OperationalError), self._engine.connect():
            return True

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with self._engine.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return str(self._engine.url.set(database=name))
