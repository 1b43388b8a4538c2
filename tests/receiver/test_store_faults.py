"""A store that is full, down or frozen, behind a real `otel-gap serve`."""

import os
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import requests
import sqlalchemy as sa

from tests.analysis.builders import waiting_request
from tests.receiver.running import receiver, request_of
from tests.servers import free_port
from tests.servers.postgres import postgres
from tests.support import eventually, otel_gap_cli

pytestmark = pytest.mark.slow
GAPS, UP = "gap_duration_seconds_count", "serve_store_up"


def send_and_see(server, number):
    assert server.post(request_of(waiting_request(200))).status_code == 200
    server.wait_for(GAPS, number)


def wait_for_stored(server, count):
    def counts():
        return [finding["count"] for finding in server.get("/api/findings").json().get("findings", ())]

    eventually(lambda: counts() == [count] and server.total(UP), f"{count} stored gaps")


@contextmanager
def relay(port, target_port):
    """Passes bytes on to the database while the event that it gives is set."""
    flowing = threading.Event()
    flowing.set()

    def pump(source, sink):
        with suppress(OSError), source:
            while (data := source.recv(1 << 16)) and flowing.wait():
                sink.sendall(data)

    def accept():
        with suppress(OSError):
            while pair := (listener.accept()[0], socket.create_connection(("127.0.0.1", target_port))):
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield flowing
        finally:
            flowing.set()
            listener.shutdown(socket.SHUT_RDWR)


def test_a_full_disk_stops_neither_intake_nor_metrics_and_loses_nothing(tmp_path):
    with receiver(tmp_path, "--quiet-after", "200ms", "--store", tmp_path / "gaps.db") as server:
        send_and_see(server, 1)
        wait_for_stored(server, 1)
        full = os.path.getsize(tmp_path / "gaps.db-wal")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (full, resource.RLIM_INFINITY))
        send_and_see(server, 2)
        eventually(lambda: not server.total(UP), "the write to fail")
        send_and_see(server, 3)
        assert "newest traces are left out" in server.get("/api/findings").json()["warnings"][0]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_for_stored(server, 3)
        assert server.log.read_text().count("cannot be used") == 1


def test_a_database_that_is_down_at_the_start_and_then_freezes_loses_nothing(tmp_path):
    port = free_port()
    with postgres() as database:
        url = sa.make_url(database.create_database())
        location = f"postgres://tests:s3cret@127.0.0.1:{port}/{url.database}"
        with receiver(tmp_path, "--quiet-after", "200ms", "--store", location) as server:
            send_and_see(server, 1)
            assert (server.get("/api/findings").status_code, server.total(UP)) == (503, 0)
            with relay(port, url.port) as flowing, ThreadPoolExecutor(45) as readers:
                wait_for_stored(server, 1)
                flowing.clear()
                asked = [readers.submit(requests.get, f"{server.url}/api/traces/a") for _ in range(40)]
                send_and_see(server, 2)
                assert not all(answer.done() for answer in asked)
                assert {answer.result().status_code for answer in asked} == {503}
                flowing.set()
                wait_for_stored(server, 2)
                flowing.clear()
                send_and_see(server, 3)
                server.process.send_signal(signal.SIGTERM)
                assert server.process.wait(60) == 0
            assert "could not be stored" in server.log.read_text()
            assert "s3cret" not in server.log.read_text()


def test_a_store_that_can_never_work_is_said_in_one_line(tmp_path):
    (tmp_path / "notes.txt").write_text("These are somebody's notes, and no database.\n" * 20)
    for location, words in [
        (tmp_path / "notes.txt", "not a database"),
        (tmp_path / "absent" / "gaps.db", "folder that exists"),
        ("mysql://user:s3cret@127.0.0.1/gaps", "postgresql://"),
    ]:
        result = otel_gap_cli("serve", "--http-port", "0", "--grpc-port", "0", "--store", location)
        assert (result.returncode, result.stderr.count("\n"), words in result.stderr) == (2, 1, True), (
            result.stderr
        )
    assert (tmp_path / "notes.txt").read_text().count("notes") == 20
