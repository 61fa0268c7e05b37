import pytest

from benchmarks.soak import soak


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_short_soak_loses_no_pod_overbooks_no_node_and_leaves_no_hold():
    found = soak(75)
    assert (found["lost"], found["overbooked"], found["tracebacks"]) == ([], [], 0)
    assert not any(found["left"].values())
    assert found["bound"] > 50
    assert min(found["restarts of the API server"], found["kills of the extender"]) >= 1
    assert (found["is_looping"], found["leaked"]) == (False, [])
    assert min(found["evicted"]["movable"], found["evicted"]["low"], found["automatic profiles"]) >= 1
