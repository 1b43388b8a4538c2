"""Takes the agent's part of the one source tree into a wheel or an sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PATTERNS = (
    *(f"{package}/**/*.py" for package in ("agent", "waits", "threads")),
    *(f"{name}.py" for name in ("__init__", "conventions", "durations", "errors", "forks", "span_names")),
    "py.typed",
)


class AgentSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not (root / "otel_gap").is_dir():  # an sdist has its own copy
            root = root.parent.parent
        files = [file for pattern in _PATTERNS for file in (root / "otel_gap").glob(pattern)]
        build_data["force_include"] |= {str(file): file.relative_to(root).as_posix() for file in files}
        if self.target_name == "sdist":
            build_data["force_include"][str(root / "LICENSE")] = "LICENSE"
        elif root != Path(self.root):
            build_data["extra_metadata"][str(root / "LICENSE")] = "LICENSE"
