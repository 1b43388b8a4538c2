"""The next step for an `unknown` gap of a JVM: to record it, or to record it better."""

from otel_gap.conventions import Unseen

NO_APPLICATION_FRAME = (
    "The recorded stack has no line of the application. If it is cut off, start the JVM with "
    "-XX:FlightRecorderOptions=stackdepth=256."
)
_START = "jcmd {pid} JFR.start duration=5m filename=/tmp/gaps.jfr"
_ADD_A_SPAN = "put @WithSpan on the methods that run here"
_BY_REASON: dict[str | None, str] = {
    None: f"Record a slow call with `{_START}`, and give otel-gap that file with the traces of those "
    f"minutes. That shows the cause and the line, and rules GC in or out. Or {_ADD_A_SPAN}.",
    Unseen.OUTSIDE: f"Record while it is slow, with `{_START}`, and give the traces of those minutes.",
    Unseen.NO_THREAD: "Export the spans' thread.id. The OpenTelemetry Java agent sets it unless "
    "otel.javaagent.add-thread-details is false; with the SDK alone, set it in a span processor.",
    Unseen.MOVED: "Put @WithSpan on the methods that run on the other threads, and pass them the context: "
    "each such span is then judged on its own thread.",
    Unseen.VIRTUAL_THREAD: "During a slow call, run `jcmd {pid} Thread.dump_to_file -format=json "
    "/tmp/threads.json` and give that to otel-gap threads; or record on platform threads (in Spring Boot, "
    "spring.threads.virtual.enabled=false).",
    Unseen.NOT_RECORDED: f"Record again with the default settings, `{_START}`, and let it finish.",
    Unseen.MIXED: f"To tell the causes apart, {_ADD_A_SPAN}.",
    Unseen.SHORT_WAITS: f"Record waits from 1 ms with `{_START} settings=/path/to/otel-gap.jfc`; "
    f"that file is in the folder of the otel_gap package. Or {_ADD_A_SPAN}.",
}


def advise_recording(unseen: str | None, pid: int | None) -> str:
    """`unseen` is None where the process has no recording."""
    return _BY_REASON[unseen].format(pid=pid or "PID")
