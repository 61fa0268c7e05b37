import sys

import pytest

from rlsched.profiler import profile
from tests.support.chain_peer import command
from tests.support.processes import STEPS, free_port


def test_profile_reads_a_roles_traffic_and_waits_with_no_set_up(local):
    address = f"127.0.0.1:{free_port()}"
    local.process("actor", address, "--pause-s", 0.01, "--words", 1 << 16)
    learner = command("learner", address, "--pause-s", 1, "--words", 1 << 14)
    spec = profile(learner, name="learner", steps_regex=STEPS, duration_s=3).spec
    (role,), mean_share = spec.chain, sum(2**-shift for shift in range(7)) / 7
    assert (role.role, role.members) == ("learner", 1)
    assert role.rollouts_per_s == pytest.approx(spec.steps_per_s, rel=0.2)
    assert spec.traffic.rollout_bytes_per_s / role.rollouts_per_s == pytest.approx(
        mean_share * 8 * 2**16, rel=0.2
    )
    assert role.rollout_bytes_per_s / role.weight_bytes_per_s == pytest.approx(16, rel=0.3)
    assert (0.7 < role.rollout_wait_share <= 1, role.weight_wait_share) == (True, 0)


@pytest.mark.long
def test_a_whole_job_has_both_roles_and_no_traffic_with_others(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    actor, learner = " ".join(command("actor", address)[1:]), " ".join(command("learner", address)[1:])
    script = f"for n in 1 2; do $0 {actor} --pause-s 0.01 >/dev/null & done; exec $0 {learner} --pause-s 1"
    spec = profile(["sh", "-c", script, sys.executable], name="job", steps_regex=STEPS, duration_s=3).spec
    actors, learner = spec.chain
    assert [(each.role, each.members) for each in spec.chain] == [("actor", 2), ("learner", 1)]
    assert actors.rollout_bytes_per_s == pytest.approx(learner.rollout_bytes_per_s, rel=0.1)
    assert spec.traffic is None
