"""MariaDB, in a time zone other than UTC so that a local time stored by mistake shows."""

from contextlib import contextmanager

from tests.servers import free_port, program, running
from tests.servers.sql import SqlServer, server_folder


@contextmanager
def mariadb():
    port = free_port()
    # Or PyMySQL would load the system's certificates for each connection.
    server = SqlServer(f"mariadb+pymysql://root@127.0.0.1:{port}?ssl_disabled=true")
    with server_folder("mariadb") as (folder, options):
        # Without accounts it needs no system tables, and starts on an empty folder.
        command = [program("mariadbd", "/usr/sbin"), "--no-defaults", "--skip-grant-tables"]
        command += [f"--datadir={folder}", f"--socket={folder}/socket", f"--tmpdir={folder}"]
        command += ["--bind-address=127.0.0.1", f"--port={port}", "--default-time-zone=+09:00"]
        # Commits reach the system at once and the disk each second: a killed process loses nothing.
        command += ["--innodb-log-file-size=32M", "--innodb-flush-log-at-trx-commit=2"]
        with running(command, folder / "log", server.answers, **options) as process:
            server.pid = process.pid
            yield server
