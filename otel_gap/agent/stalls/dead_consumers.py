"""Describes a consumer that has died as a stall."""

from otel_gap.agent.observe.consumers.deaths import DeadConsumer
from otel_gap.agent.stalls.findings import FoundStall
from otel_gap.agent.stalls.suspects import StallSign, StallSuspect
from otel_gap.threads.result import ChainLink, Proof, Stall, StallKind
from otel_gap.waits.own_frame import own_frame

_ADVICE = (
    "Records pile up while this process looks alive. Handle the error in the consumer's loop, or watch its "
    "task or thread, and start a new consumer or exit when it ends."
)


def dead_consumer_stall(dead: DeadConsumer, package: str) -> FoundStall:
    at = own_frame(dead.stack, package)
    link = ChainLink(
        thread=dead.name,
        count=1,
        waits_for=None,
        held_by=None,
        at=at and str(at),
        basis=Proof.PROVEN,
        text=f"{dead.name} has stopped consuming: {dead.reason}",
    )
    stall = Stall(
        kind=StallKind.BLOCKED,
        root=dead.name,
        blocked=0,
        peers=0,
        basis=Proof.PROVEN,
        confirmed=True,
        chain=(link,),
        advice=_ADVICE,
        stack=tuple(map(str, dead.stack)),
    )
    return FoundStall(stall, at, [StallSuspect(0, dead.since, StallSign.OVERDUE, own_key=dead.key)], [])
