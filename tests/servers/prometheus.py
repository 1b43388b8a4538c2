"""Prometheus: the one on PATH (Debian's is 2.42), and version 3, built from its Go module."""

import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import requests
import yaml

from tests.servers import free_port, program, running
from tests.servers.collector import built_with_collector
from tests.support import ROOT


def prometheus_3():
    """The version whose packages the Collector's exporters use. The clouds' SDKs would triple the build."""
    package = "github.com/prometheus/prometheus/cmd/prometheus"
    return built_with_collector("prometheus", package, "-tags=remove_all_sd")


def promtool(*arguments):
    result = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
    return result.stdout


@dataclass
class Prometheus:
    url: str

    def get(self, path, **parameters):
        reply = requests.get(f"{self.url}/api/v1/{path}", parameters, timeout=30).json()
        assert reply["status"] == "success", reply
        return reply["data"]

    def query(self, expression):
        return self.get("query", query=expression)["result"]

    def value(self, expression):
        return sum(float(series["value"][1]) for series in self.query(expression))

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]

    def alerts(self):
        """Those that fire or are pending."""
        return self.get("alerts")["alerts"]


@contextmanager
def prometheus(folder, *flags, targets=None, binary=None, settings=None):
    """Runs collectors/prometheus.yml with short intervals, and with the rules in `folder`/alerts.

    `targets` gives each job's addresses; a job without any is left out.
    """
    config = yaml.safe_load((ROOT / "collectors" / "prometheus.yml").read_text()) | (settings or {})
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"] = [
        job | {"static_configs": [{"targets": targets[job["job_name"]]}]}
        for job in config["scrape_configs"]
        if job["job_name"] in (targets or {})
    ]
    port = free_port()
    path = folder / f"prometheus-{port}.yml"
    path.write_text(yaml.safe_dump(config))
    server = Prometheus(f"http://127.0.0.1:{port}")

    def ready():
        with suppress(requests.ConnectionError):
            return requests.get(f"{server.url}/-/ready", timeout=30).ok

    command = [
        binary or program("prometheus"),
        f"--config.file={path}",
        f"--web.listen-address=127.0.0.1:{port}",
        f"--storage.tsdb.path={folder / f'data-{port}'}",
        *flags,
    ]
    with running(command, path.with_suffix(".log"), ready, cwd=folder):
        yield server
