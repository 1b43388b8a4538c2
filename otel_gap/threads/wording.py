"""A stall in words, for the terminal and for the agent's log."""

from otel_gap.threads.result import Diagnosis, Stall, StallKind


def headline(stall: Stall) -> str:
    """`pool-starvation: 124 threads are behind bulk-scheduler-1 (inferred)`."""
    if stall.blocked:
        facts = (
            f"{stall.blocked:,} {'thread is' if stall.blocked == 1 else 'threads are'} behind {stall.root}"
        )
        facts += f" and {stall.peers:,} like it" if stall.peers else ""
    else:
        facts = (
            f"{stall.root} and {stall.peers:,} like it are stuck" if stall.peers else f"{stall.root} is stuck"
        )
    unconfirmed = stall.kind is StallKind.BLOCKED and not stall.confirmed
    return f"{stall.kind}: {facts} ({'unconfirmed' if unconfirmed else stall.basis})"


def chain_lines(stall: Stall) -> list[str]:
    lines = []
    for number, link in enumerate(stall.chain, 1):
        lines.append(f"{number:3}. {link.text} [{link.basis}]")
        if link.at:
            lines.append(f"       at {link.at}")
    return lines


def what_was_checked(diagnosis: Diagnosis) -> str:
    """What "no stall" rests on, and what more dumps would add."""
    checked = (
        "Checked for cycles of locks and of class initialisation, threads held up behind one, starved "
        "thread pools, and threads that wait for a pool's connection, for Kafka or on a socket."
    )
    if diagnosis.dumps > 1:
        return f"{checked} A stall that began just before the last dump may not show."
    return (
        f"{checked} One dump cannot tell a wait that lasts from one that is about to end: give a second, "
        "taken ten seconds later, to see which threads have not moved."
    )
