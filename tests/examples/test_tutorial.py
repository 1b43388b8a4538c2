"""Follows docs/tutorial.md: its commands in one shell, and its fixes, on a copy of the examples."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import otel_gap
from tests.examples.shown import lines_not_printed
from tests.servers import QUICK_JVM, free_port, program, running
from tests.support import ROOT

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "tutorial.md").read_text()
NEXT = "=== next command ==="


def steps(section):
    """Each shell command with the output shown under it. A diff becomes a command that applies it."""
    introduction, *sections = PAGE.split("\n## ")
    (text,) = (introduction + each for each in sections if each.startswith(f"{section}\n"))
    blocks = re.findall(r"(?:In `(\S+)`[^`]*)?^```(\w+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    for file, language, block in blocks:
        if language == "diff":
            old, new = (line[1:] for line in block.splitlines())
            edit = f"p = Path({file!r}); p.write_text(p.read_text().replace({old!r}, {new!r}))"
            yield shlex.join(["python", "-c", f"from pathlib import Path; {edit}"]), ""
        else:
            for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                yield entry.partition("\n")[::2]


def test_the_python_part_leads_from_the_symptom_to_the_fix_and_the_alert(tmp_path):
    follow("Python", "coupon_service", tmp_path)


def test_the_java_part_leads_from_the_symptom_to_the_fix_and_the_alert(tmp_path, java_downloads):
    follow("Java", "java", tmp_path)


def follow(section, folder, tmp_path):
    program("curl")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("target"))
    commands = list(steps(section))
    script = "".join(f"{command}\necho; echo {NEXT} $?\n" for command, _ in commands)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")} | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "80",
        "JAVA_TOOL_OPTIONS": " ".join(QUICK_JVM),
        "no_proxy": "127.0.0.1",
    }
    shell = [
        sys.executable,
        "examples/slow_broker.py",
        "bash",
        "-c",
        script.replace("8123", str(free_port())),
    ]
    log = tmp_path / "shell.log"
    with running(shell, log, lambda: True, cwd=tmp_path, env=environment) as process:
        process.wait(400)

    parts = re.split(rf"{NEXT} (\d+)\n", log.read_text())
    for (command, shown), printed, code in zip(commands, parts[:-1:2], parts[1::2], strict=True):
        assert code == "0" or command.startswith("kill"), f"{command}\n{printed}"
        assert lines_not_printed(shown, printed) == [], f"{command}\n{printed}"
    example = tmp_path / "examples" / folder
    assert "kafka-wait" in set(otel_gap.analyze(example / "before.jsonl").gaps.cause)
    after = otel_gap.analyze(example / "after.jsonl", min_gap="3s")
    assert "POST /coupons" in set(after.spans.name) and after.gaps.empty
