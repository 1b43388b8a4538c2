"""The background thread that posts a consumer's confirmations to the callback."""

import json
import time
from collections import deque
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from otel_gap.errors import InputError
from otel_gap.outbox.background import BackgroundWorker
from otel_gap.outbox.callback import MAX_IDS, checked_secret
from otel_gap.outbox.failures import describe

_LINGER = 0.2
_RETRY_AFTER = 1.0
_TIMEOUT = 10.0
# For each of two queues. A confirmation that is dropped costs one repeat, which is then confirmed.
_QUEUE_IDS = 100_000


class Confirmer(BackgroundWorker):
    """A queue of handled ids, which it posts in batches until the callback accepts them."""

    def __init__(self, url: str, secret: str) -> None:
        try:
            parts = urlsplit(url.strip())
            self._host, port = parts.hostname or "", parts.port
        except ValueError:
            self._host = ""
        if not self._host or parts.scheme not in ("http", "https") or "@" in url:
            raise InputError("the callback URL is not valid: write http[s]://host[:port]/path, with no user")
        self._connection_type = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._port = port or self._connection_type.default_port
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._shown = f"{parts.scheme}://{parts.netloc}{parts.path}"
        self._headers = {
            "Authorization": f"Bearer {checked_secret(secret)}",
            "Content-Type": "application/json",
        }
        super().__init__("otel-gap-outbox-confirmer")

    def add(self, message_id: str) -> None:
        with self._changed:
            self._fresh.append(message_id)
            self._start()

    def _empty_queue(self) -> None:
        # Apart, so that ids stuck in a store that is down do not hold up those in the other.
        self._fresh: deque[str] = deque(maxlen=_QUEUE_IDS)
        self._refused: deque[str] = deque(maxlen=_QUEUE_IDS)

    def _work(self) -> None:
        retry_at = 0.0
        while True:
            is_last = self._closing.wait(_LINGER)
            self._post_queued(self._fresh)
            if self._refused and (is_last or time.monotonic() >= retry_at):
                self._post_queued(self._refused)
                retry_at = time.monotonic() + _RETRY_AFTER
            if is_last:
                return

    def _failed(self, reason: str) -> None:
        self._warnings.warn("cannot confirm to %s (%s); trying again", self._shown, reason)

    def _post_queued(self, queue: deque[str]) -> None:
        """What is in the queue now, up to the first failure."""
        for _ in range(0, len(queue), MAX_IDS):
            with self._changed:
                batch = [queue.popleft() for _ in range(min(len(queue), MAX_IDS))]
            if error := self._post(batch):
                self._refused.extend(batch)
                self._failed(error)
                return

    def _post(self, ids: list[str]) -> str | None:
        # http.client follows no redirect and uses no proxy, so the secret goes to this host alone.
        try:
            with closing(self._connection_type(self._host, self._port, timeout=_TIMEOUT)) as connection:
                connection.request("POST", self._target, json.dumps({"ids": ids}).encode(), self._headers)
                with connection.getresponse() as response:
                    response.read(1024)
        except (OSError, HTTPException) as error:
            return describe(error)
        if response.status == HTTPStatus.OK:
            return None
        hint = ": give the URL that it redirects to" if response.getheader("Location") else ""
        return f"it answered {response.status} {response.reason}{hint}"
