"""What is installed beside the agent, and the one warning for each thing that is amiss."""

import os
import re
from importlib.metadata import PackageNotFoundError, entry_points, version

DISTRIBUTIONS = ("otel-gap", "otel-gap-agent")
STOCK_KAFKA = "opentelemetry-instrumentation-kafka-python"
_OLDEST_STOCK_KAFKA = (0, 66)  # before it, the `send` span ended before `send()` ran
_STOCK_DISTRO = "opentelemetry-distro"


def version_of(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None


def own_version() -> str:
    """Empty if the agent is vendored or frozen."""
    return next(filter(None, map(version_of, DISTRIBUTIONS)), "")


def is_installed_twice() -> bool:
    return all(map(version_of, DISTRIBUTIONS))


def double_installation() -> str | None:
    if not is_installed_twice():
        return None
    return (
        "both otel-gap and otel-gap-agent are installed. That works, but they share their files, so removing"
        " one breaks the other: uninstall both, then install the one that you want"
    )


def stock_kafka_problem() -> str | None:
    installed = version_of(STOCK_KAFKA)
    if installed and tuple(map(int, re.findall(r"\d+", installed)[:2])) >= _OLDEST_STOCK_KAFKA:
        return None
    state = f"is too old ({installed})" if installed else "is not installed"
    return (
        f"kafka-python's waits are timed, but are not linked to a `send` span, since {STOCK_KAFKA} {state}."
        " For that, install 0.66b0 or later"
    )


def distro_conflict() -> str | None:
    """`opentelemetry-instrument` loads the first distro that it finds, and says nothing of the others."""
    found = list(entry_points(group="opentelemetry_distro"))
    vendors = [each for each in found if each.dist and each.dist.name.replace("_", "-") != _STOCK_DISTRO]
    if not vendors or len(vendors) == len(found):
        return None
    chosen = [each for each in found if each.name == os.environ.get("OTEL_PYTHON_DISTRO")]
    if len(chosen) == 1:  # but Elastic's has the same name as the stock one
        return None
    vendor = vendors[0].dist.name if vendors[0].dist else vendors[0].name
    return (
        f"{_STOCK_DISTRO}, which otel-gap brings, is installed beside {vendor}, and opentelemetry-instrument"
        f" may load it in that one's place. Uninstall otel-gap and {_STOCK_DISTRO}, and install"
        " otel-gap-agent, which brings no distro"
    )
