"""The objects that an `s3://` URL stands for: one key, a prefix or a glob."""

import glob
import io
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from typing import BinaryIO, cast

import pyarrow as pa
from pyarrow import fs

from otel_gap.errors import InputError
from otel_gap.sources.limits import MIB
from otel_gap.sources.paths import File

# An exporter writes many small objects, and fetching them in turn would mostly wait.
_FETCHED_AHEAD = 16
_MAX_FETCHED_BYTES = 8 * MIB
# The Collector's S3 exporter puts these beside its traces. Only in JSON does their content say so.
_OTHER_SIGNAL = re.compile(r"(logs|metrics)_[0-9a-f-]+\.binpb(\.gz|\.zst)?$")
_ADVICE = {
    "ACCESS_DENIED|ACCESS_KEY|SIGNATURE|Expired|status 403": "access is denied: check the AWS credentials",
    "NO_SUCH_BUCKET": "there is no such bucket",
    "NETWORK_CONNECTION": "cannot reach it: check AWS_ENDPOINT_URL and the network",
    "status 301|PermanentRedirect|AuthorizationHeaderMalformed": "it is in another region: set AWS_REGION",
}


class Objects:
    """The objects of one URL, in the order of their keys. Raises `InputError` if there is none."""

    def __init__(self, url: str) -> None:
        self._path = url[len("s3://") :]
        bucket = self._path.partition("/")[0]
        if "@" in self._path and ":" in bucket:  # and so not quoted here
            raise InputError("an s3:// URL takes no credentials: set AWS_ACCESS_KEY_ID and the like")
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
            raise InputError(f"{url}: it names no bucket: write s3://BUCKET/PREFIX")
        try:
            self._store = _connect(bucket)
            self._found = self._list()
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{url}: {_reason(error)}") from None
        if not self._found:
            raise InputError(f"{url}: no such bucket, or no object is there")
        self.size: int = sum(info.size for info in self._found)

    def _list(self) -> list[fs.FileInfo]:
        path = self._path
        bucket, *names = path.rstrip("/").split("/")
        is_glob = glob.escape(path) != path
        if not names or (path.endswith("/") and not is_glob):
            found = self._matches(path.rstrip("/"), [])
        elif (info := self._store.get_file_info(path.rstrip("/"))).is_file:
            return [info]
        elif info.type == fs.FileType.Directory:
            found = self._matches(info.path, [])
        else:  # as in S3 itself, a prefix may end within a name
            found = self._matches(bucket, [*names[:-1], names[-1] + "*" * (not is_glob)])
        return sorted(
            (info for info in found if not _OTHER_SIGNAL.search(info.path)), key=lambda info: info.path
        )

    def _matches(self, folder: str, pattern: list[str]) -> Iterator[fs.FileInfo]:
        """Lists only the folders that the pattern can match, since a bucket may hold years."""
        if not pattern or "**" in pattern[:1]:
            for info in self._store.get_file_info(fs.FileSelector(folder, True, recursive=True)):
                names = info.path[len(folder) + 1 :].split("/")
                is_hidden = any(name.startswith(".") for name in names)
                if info.is_file and not is_hidden and _is_under(names, pattern):
                    yield info
        elif len(pattern) > 1 and glob.escape(pattern[0]) == pattern[0]:
            yield from self._matches(f"{folder}/{pattern[0]}", pattern[1:])
        else:
            for info in self._store.get_file_info(fs.FileSelector(folder, True)):
                is_hidden = info.base_name.startswith(".") and not pattern[0].startswith(".")
                if fnmatchcase(info.base_name, pattern[0]) and not is_hidden:
                    if not info.is_file:
                        yield from self._matches(info.path, pattern[1:])
                    elif len(pattern) == 1:
                        yield info

    def __iter__(self) -> Iterator[File]:
        threads = ThreadPoolExecutor(_FETCHED_AHEAD)
        ahead: deque[File] = deque()
        try:
            for info in self._found:
                opener: Callable[[], BinaryIO] = partial(self._open, info.path)
                if info.size <= _MAX_FETCHED_BYTES:
                    opener = partial(_open_fetched, threads.submit(self._fetch, info.path))
                ahead.append(File(f"s3://{info.path}", info.path == self._path, info.size, opener))
                if len(ahead) > _FETCHED_AHEAD:
                    yield ahead.popleft()
            yield from ahead
        finally:
            threads.shutdown(wait=False)  # the last objects are opened only after this

    def _open(self, path: str) -> BinaryIO:
        try:
            return cast(BinaryIO, self._store.open_input_file(path))
        except (OSError, pa.ArrowException) as error:
            raise OSError(_reason(error)) from None

    def _fetch(self, path: str) -> bytes:
        with self._open(path) as file:
            return file.read()


def _open_fetched(contents: Future[bytes]) -> BinaryIO:
    return io.BytesIO(contents.result())


def _is_under(names: list[str], pattern: list[str]) -> bool:
    """Whether a key's names match the pattern, or lie in a folder that does."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_is_under(names[skipped:], pattern[1:]) for skipped in range(len(names)))
    return bool(names) and fnmatchcase(names[0], pattern[0]) and _is_under(names[1:], pattern[1:])


def _connect(bucket: str) -> fs.FileSystem:
    """The AWS SDK finds the credentials. Arrow leaves the endpoint and the region to its caller."""
    if not hasattr(fs, "S3FileSystem"):
        raise OSError("this build of pyarrow has no S3 support")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint.rstrip("/") if endpoint else None,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        connect_timeout=10,
        request_timeout=60,
    )


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "it is no longer there"
    return next((advice for sign, advice in _ADVICE.items() if re.search(sign, str(error))), str(error))
