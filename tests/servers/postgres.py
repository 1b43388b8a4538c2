"""PostgreSQL, in a time zone other than UTC so that a local time stored by mistake shows."""

import signal
from contextlib import contextmanager
from pathlib import Path

from tests.servers import free_port, install_step, program, running
from tests.servers.sql import SqlServer, server_folder


@contextmanager
def postgres():
    port = free_port()
    server = SqlServer(f"postgresql+psycopg://tests@127.0.0.1:{port}/postgres")
    programs = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
    with server_folder("postgres") as (folder, options):
        data = folder / "data"
        setup = ("--username=tests", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        install_step(programs / "initdb", "-D", data, *setup, **options)
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        command += ["-c", "timezone=Asia/Seoul"]
        with running(command, folder / "log", server.answers, **options) as process:
            server.pid = process.pid
            try:
                yield server
            finally:
                # Its children have sessions of their own, and SIGKILL would leave shared memory behind.
                process.send_signal(signal.SIGQUIT)
                process.wait()
