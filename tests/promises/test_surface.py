"""A line of surface.txt is a promise: it may be added, and never changed or removed."""

from pathlib import Path

import pytest

from tests.promises.surface import PARTS


@pytest.mark.parametrize(
    "part", [pytest.param(name, marks=[pytest.mark.long] * ("slow" in name)) for name in PARTS]
)
def test_what_is_offered_is_what_was_promised(part):
    section = (
        Path(__file__).with_name("surface.txt").read_text().partition(f"[{part}]\n")[2].partition("\n\n")[0]
    )
    promised, offered = set(section.splitlines()), set(PARTS[part]())
    assert sorted(promised - offered) == [], "programs that use these would break"
    assert sorted(offered - promised) == [], "add these to surface.txt, if they are to last for good"
