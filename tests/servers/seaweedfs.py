"""SeaweedFS from conda-forge, as a real S3 server that checks signatures."""

import json
from contextlib import contextmanager
from pathlib import Path

from tests.servers import free_port, listening, running
from tests.servers.registries import conda_package

VERSION = "4.18"
ACCESS_KEY, SECRET_KEY = "tests", "not-a-secret"


def weed():
    return conda_package("seaweedfs", VERSION) / "bin" / "weed"


def client_variables(endpoint):
    """An environment in which an S3 client reaches only this endpoint, and asks nobody for credentials."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    }


@contextmanager
def seaweedfs(folder):
    """The URL of its S3 endpoint."""
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.{port}": free_port() for part in parts for port in ("port", "port.grpc")}
    settings = {
        **ports,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "master.peers": "none",  # no election to wait for
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 50,
        "volume.minFreeSpace": 0,
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.localSocket": folder / "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [weed(), "server", *(f"-{name}={value}" for name, value in settings.items())]
    # A new master makes one volume at once, and more only after 15 s.
    environment = {"HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    s3 = ports["s3.port"]
    try:
        with running(command, folder / "log", lambda: listening(s3), cwd=folder, env=environment):
            yield f"http://127.0.0.1:{s3}"
    finally:
        for part in parts:  # no setting moves these
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)
