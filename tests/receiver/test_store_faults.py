"""A store that is full, down or frozen, behind a real `otel-gap serve`."""

import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import sqlalchemy as sa

from otel_gap.errors import InputError
from tests.analysis.builders import waiting_request
from tests.receiver.running import pipeline_of, receiver, request_of
from tests.servers import free_port
from tests.servers.forwarder import Forwarder
from tests.servers.postgres import postgres
from tests.support import eventually

pytestmark = pytest.mark.slow
GAPS, UP = "gap_duration_seconds_count", "serve_store_up"


def send_and_see(server, number):
    assert server.post(request_of(waiting_request(200))).status_code == 200
    server.wait_for(GAPS, number)


def wait_for_stored(server, count):
    def counts():
        return [finding["count"] for finding in server.get("/api/findings").json().get("findings", ())]

    eventually(lambda: counts() == [count] and server.total(UP), f"{count} stored gaps")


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
    with postgres() as database, Forwarder(free_port()) as address, ThreadPoolExecutor(40) as readers:
        url = sa.make_url(database.create_database())
        location = f"postgres://tests:s3cret@127.0.0.1:{address.port}/{url.database}"
        with receiver(tmp_path, "--quiet-after", "200ms", "--store", location) as server:
            send_and_see(server, 1)
            assert (server.get("/api/findings").status_code, server.total(UP)) == (503, 0)
            address.target_port = url.port
            wait_for_stored(server, 1)
            with database.frozen():
                asked = [readers.submit(requests.get, f"{server.url}/api/traces/a") for _ in range(40)]
                send_and_see(server, 2)
                assert {answer.result().status_code for answer in asked} == {503}
            wait_for_stored(server, 2)
            with database.frozen():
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
        with pytest.raises(InputError, match=words) as error:
            pipeline_of(store=str(location)).store.open()
        assert "\n" not in str(error.value) and "s3cret" not in str(error.value)
    assert (tmp_path / "notes.txt").read_text().count("notes") == 20
