"""Takes dumps of a running process that has no agent, with jcmd or py-spy."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from otel_gap.errors import InputError
from otel_gap.threads.model import Snapshot
from otel_gap.threads.readers.files import read_text

_DUMPS = 3
_TIMEOUT_SECONDS = 60  # for one dump


def capture(pid: int, interval: float) -> list[Snapshot]:
    command, folder = _dump_command(pid)
    snapshots = []
    for number in range(_DUMPS):
        time.sleep(interval if number else 0)
        snapshot = read_text(_run(command), f"the output of {Path(command[0]).name}", folder)[0]
        for thread in snapshot.threads.values():
            if thread.id.isdecimal() and (cpu_ns := _cpu_ns(pid, int(thread.id))) is not None:
                thread.cpu_ms, thread.age_s = cpu_ns / 1e6, time.monotonic()
        snapshots.append(snapshot)
    return snapshots


def _cpu_ns(pid: int, native_id: int) -> int | None:
    """The CPU time of a thread, where Linux tells it."""
    try:
        with open(f"/proc/{pid}/task/{native_id}/schedstat", "rb") as file:
            return int(file.read().split()[0]) or None
    except (OSError, ValueError, IndexError):
        return None


def _dump_command(pid: int) -> tuple[list[str], Path]:
    """The command, and the process's own folder."""
    process = Path(f"/proc/{pid}")
    # jcmd attaches by sending SIGQUIT, which kills most other programs, so it must be sure of a JVM.
    if _is_jvm(pid):
        return [_tool("jcmd", "install a JDK"), str(pid), "Thread.print", "-l"], process
    spy = _tool("py-spy", "run: pip install py-spy")
    return [spy, "dump", "--full-filenames", "--pid", str(pid)], process / "cwd"


def _is_jvm(pid: int) -> bool:
    if not Path("/proc/self/maps").exists():
        listed = _run([jcmd, "-l"]) if (jcmd := shutil.which("jcmd")) else ""
        return any(line.split()[:1] == [str(pid)] for line in listed.splitlines())
    try:
        return b"/libjvm.so" in Path(f"/proc/{pid}/maps").read_bytes()
    except FileNotFoundError:
        raise InputError(f"there is no process {pid}") from None
    except OSError as error:
        raise InputError(f"cannot look at process {pid}: {error.strerror}; run this as its user") from None


def _tool(name: str, remedy: str) -> str:
    folders = [os.environ.get("PATH", ""), str(Path(sys.executable).parent)]
    if java_home := os.environ.get("JAVA_HOME"):
        folders.append(str(Path(java_home, "bin")))
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise InputError(f"--pid needs {name} for this process, and it is not on PATH: {remedy}")


def _run(command: list[str]) -> str:
    name = Path(command[0]).name
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{name} gave no dump within {_TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise InputError(f"cannot run {name}: {error.strerror}") from None
    if result.returncode:
        said = [line for line in (result.stderr + result.stdout).splitlines() if line.strip(" :0123456789")]
        raise InputError(f"{name} failed: {said[0].strip() if said else f'exit code {result.returncode}'}")
    return result.stdout
