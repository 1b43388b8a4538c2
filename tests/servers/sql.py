"""What MariaDB and PostgreSQL share: a server in a temporary folder, and a fresh database on demand."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

_MEMORY = "/dev/shm"


@contextmanager
def server_folder(name):
    """A folder, and the options that start a program in it as a user other than root."""
    # Each database is hundreds of files, which a disk takes long to make and to delete.
    has_room = os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > 4 * 2**30
    with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=_MEMORY if has_room else None) as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses root, and MariaDB wants to be told
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        yield Path(folder), options


class SqlServer:
    pid = None  # set by whoever starts it

    def __init__(self, url):
        self._engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")

    def answers(self):
        with suppress(sa.exc.OperationalError), self._engine.connect():
            return True

    @contextmanager
    def frozen(self):
        """The server stands still, with its connections open, until the block ends."""
        os.kill(self.pid, signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)
        # PostgreSQL has a process for each connection.
        children = subprocess.run(["pgrep", "-P", str(self.pid)], capture_output=True).stdout.split()
        try:
            for child in children:
                os.kill(int(child), signal.SIGSTOP)
            yield
        finally:
            for pid in (*children, self.pid):
                os.kill(int(pid), signal.SIGCONT)

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with self._engine.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return str(self._engine.url.set(database=name))
