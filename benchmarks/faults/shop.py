"""Runs the shop's services, each behind a proxy that can delay it, and records their traces."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import requests

from benchmarks.faults.topology import CALLS, FRONT, SERVICES

_USERS = 2


class Fault(NamedTuple):
    service: str
    kind: str  # network, or one of `service.Faults`
    ms: int


class Proxies:
    """One for each service. A delay holds back each request to it."""

    def __init__(self, ports):
        self.delays = dict.fromkeys(ports, 0)
        self._ports, self._loop, self._closing = ports, asyncio.new_event_loop(), asyncio.Event()
        self._listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in ports}
        self.addresses = {name: _address(listener) for name, listener in self._listeners.items()}
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    async def _listen(self):
        with ExitStack() as servers:
            for name, listener in self._listeners.items():
                server = await asyncio.start_server(
                    lambda *client, name=name: self._serve(name, *client), sock=listener
                )
                servers.callback(server.close)
            await self._closing.wait()

    async def _serve(self, name, asked, client):
        with suppress(OSError, asyncio.CancelledError), closing(client):
            client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answered, server = await asyncio.open_connection("127.0.0.1", self._ports[name])
            await asyncio.gather(_pass_on(asked, server, self.delays[name]), _pass_on(answered, client, 0))


async def _pass_on(source, target, delay):
    with suppress(OSError), closing(target):
        while data := await source.read(65536):
            await asyncio.sleep(delay)
            target.write(data)
            await target.drain()


class Shop(ExitStack):
    def __enter__(self):
        listeners = {name: self.enter_context(socket.create_server(("127.0.0.1", 0))) for name in SERVICES}
        self._addresses = {name: _address(listener) for name, listener in listeners.items()}
        self._proxies = Proxies({name: listener.getsockname()[1] for name, listener in listeners.items()})
        self.callback(self._proxies.close)
        self._session = self.enter_context(requests.Session())
        self._session.trust_env = False
        for name, listener in listeners.items():
            arguments = [name, str(listener.fileno()), json.dumps(self._proxies.addresses)]
            service = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.faults.service", *arguments],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
            )
            self.enter_context(service)
        self._traffic(6)  # warms them up
        self._take_spans()
        return self

    def record(self, path, fault=None, count=40):
        """Writes the traces of `count` requests as OTLP protobuf."""
        if fault:
            self._switch(fault.service, fault.kind, fault.ms / 1000)
        self._traffic(count)
        if fault:
            self._switch(fault.service, None, 0)
        path.write_bytes(self._take_spans())
        return path

    def _switch(self, service, kind, seconds):
        self._proxies.delays[service] = seconds if kind == "network" else 0
        self._control(service, "fault", json={"kind": kind, "seconds": seconds})

    def _traffic(self, count):
        def visit(route):
            self._session.get(self._addresses[FRONT] + route, timeout=120).raise_for_status()

        routes = cycle(route for service, route in CALLS if service == FRONT)
        with ThreadPoolExecutor(_USERS) as users:
            list(users.map(visit, islice(routes, count)))

    def _take_spans(self):
        time.sleep(0.1)  # a server's span ends after its reply
        return b"".join(self._control(service, "spans").content for service in SERVICES)

    def _control(self, service, action, **options):
        reply = self._session.post(f"{self._addresses[service]}/control/{action}", timeout=120, **options)
        reply.raise_for_status()
        return reply


def _address(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"
