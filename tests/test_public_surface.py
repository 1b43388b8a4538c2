"""Programs written against the last release keep working: the surface may grow, and nothing else."""

import pytest

from tests.public_surface import SECTIONS, pinned


def breaks(released, current):
    """The facts that no longer hold, and what a released function or command newly requires."""
    # An argument that was required may become optional.
    lost = [fact for fact in released if fact not in current and " requires " not in fact]
    known = {fact.removesuffix("()") for fact in released} | {fact.split(" takes ")[0] for fact in released}
    demands = [fact for fact in current if " requires " in fact and fact not in released]
    return lost + [fact for fact in demands if fact.split(" requires ")[0] in known]


@pytest.mark.parametrize("section", SECTIONS)
def test_what_was_released_is_still_there(section):
    assert breaks(pinned()[section], list(SECTIONS[section]())) == []


def test_additions_pass_but_a_removal_or_a_new_required_argument_does_not():
    released = ["f", "f takes a", "f requires a"]
    assert breaks(released, ["f", "f takes a", "f takes b", "g", "g takes c", "g requires c"]) == []
    assert breaks(released, ["f", "f takes b", "f requires b"]) == ["f takes a", "f requires b"]
