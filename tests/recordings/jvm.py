"""Runs `programs/Waits.java` under the flight recorder.

`python -m tests.recordings.jvm` makes the files in `data/` again.
"""

import gzip
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import otel_gap
from tests.servers.jdks import jdk

PROGRAM = Path(__file__).parent / "programs" / "Waits.java"
DATA = Path(__file__).parent / "data"
SETTINGS = Path(otel_gap.__file__).with_name("otel-gap.jfc")
RELEASES = (11, 17, 21, 25)
QUICK = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def record(release, folder, settings="default", *options, environment=None):
    """Returns the files of its spans and of its recording."""
    tools = jdk(release)
    subprocess.run([tools / "javac", *(f"-J{each}" for each in QUICK), "-d", folder, PROGRAM], check=True)
    recorder = f"-XX:StartFlightRecording=filename=shop.jfr,settings={settings}"
    command = [tools / "java", *QUICK, recorder, *options, "shop.Waits", "spans.csv"]
    subprocess.run(command, cwd=folder, env=environment or {}, check=True, capture_output=True)
    return folder / "spans.csv", folder / "shop.jfr"


def stored(release):
    return DATA / f"jdk{release}.csv", DATA / f"jdk{release}.jfr.gz"


def stored_bytes(release):
    return gzip.decompress(stored(release)[1].read_bytes())


def line_of(label):
    """The line of the program that ends in this comment."""
    lines = PROGRAM.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {label}"))


def main():
    # The default's thresholds, but without the events that describe this machine.
    settings = re.sub(r">10? ms<", ">20 ms<", SETTINGS.read_text())
    for release in RELEASES:
        with tempfile.TemporaryDirectory() as name:
            (Path(name) / "waits.jfc").write_text(settings)
            spans, recording = record(release, Path(name), "./waits.jfc")
            shutil.copy(spans, stored(release)[0])
            stored(release)[1].write_bytes(gzip.compress(recording.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
