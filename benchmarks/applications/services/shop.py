"""What the four applications share: their settings, and business logic that takes time."""

import gc
import os
import random
import re
import uuid

DATABASE_URL = os.environ["DATABASE_URL"]
REDIS_URL = os.environ["REDIS_URL"]
PEER_PORT = os.environ["PEER_PORT"]
PEER = f"http://127.0.0.1:{PEER_PORT}"
SLOW_DNS_PEER = f"http://slow-dns.test:{PEER_PORT}"
SLOW_TLS_PEER = f"https://127.0.0.1:{os.environ['TLS_PORT']}"
CERTIFICATE = os.environ["PEER_CERTIFICATE"]
MAIL_PORT = int(os.environ["MAIL_PORT"])

_catalog = []


def flaky_url():
    """A URL that answers 503 twice, and then 200."""
    return f"{PEER}/flaky?key={uuid.uuid4().hex}"


def rows(count):
    return [{"id": 7, "name": "Walnut desk", "price": 249.5, "tags": ["home", "office"]}] * count


def rank(candidates):
    return sum(n * n % 7 for n in range(candidates))  # blame: ranking


def is_valid_address(text):
    """The pattern backtracks, in one C call that keeps the GIL."""
    return bool(re.fullmatch(r"(\w+\.?)+@example\.com", text))  # blame: pattern


def load_catalog():
    """Keeps a large graph of objects in memory, which makes each full collection slow."""
    if not _catalog:
        gc.disable()
        _catalog.extend([] for _ in range(1_500_000))
        for product, related in zip(_catalog, random.choices(_catalog, k=len(_catalog)), strict=True):
            product.append(related)
        gc.collect()
        gc.enable()
