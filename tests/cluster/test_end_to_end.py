"""Real Stable-Baselines3 jobs, none of them in the model's corpus, from profile to Binding."""

import json

import pytest

from rlsched.profiler import read_profiles
from tests.support.objects import node, pod
from tests.support.processes import eventually, rlsched, sb3
from tests.support.quiet import ahead_of_other_work

JOBS = {
    "first": ("SAC", "Pendulum-v1", "--threads", 2),
    "second": ("PPO", "CartPole-v1", "--threads", 1),
    "third": ("DQN", "CartPole-v1", "--threads", 1, "--remote"),
}


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    """The names say nothing about the jobs, so only measurements can tell them apart."""
    folder = tmp_path_factory.mktemp("profiles")
    for name, args in JOBS.items():
        with ahead_of_other_work():
            done = rlsched("profile", "-o", folder / f"{name}.yaml", "--duration", 15, "--", *sb3(*args))
        assert done.returncode == 0, done.stderr
    return folder


def test_the_profiles_tell_a_spinning_a_busy_and_a_waiting_job_apart(profiled):
    spinning, busy, waiting = (profile.spec for profile in read_profiles(profiled))
    assert (spinning.threads.largest_pool, spinning.threads.follow_host) == (2, False)
    assert spinning.cpu.cores > 1.5 > busy.cpu.cores > 0.8 > waiting.cpu.cores
    assert spinning.probe("light").retention < 0.55 < waiting.probe("light").retention
    assert 40 < waiting.steps_per_s < 1 / 0.006
    assert busy.memory.peak_bytes > 100 * 2**20


def test_a_profiled_pod_is_bound_through_the_extender_with_its_prediction(profiled, cluster, service):
    cluster.kubectl("apply", "-f", profiled)
    cluster.create(node("only"), pod("neighbour", "second", on="only"))
    service.wait_for(profiles=3, nodes=1, pods=1)
    cluster.create(pod("learner", "second", schedulerName="rlsched"))

    assert eventually(lambda: cluster.node_of("learner")) == "only"
    annotations = cluster.get("Pod", "learner")["metadata"]["annotations"]
    offline = rlsched("predict", profiled / "second.yaml", profiled / "second.yaml", "--cpus", 2, "--json")
    expected = json.loads(offline.stdout)["jobs"][0]
    assert float(annotations["rlsched.io/predicted-retention"]) == pytest.approx(
        expected["retention"], abs=1e-3
    )
    decision = json.loads(annotations["rlsched.io/decision"])
    assert (decision["low"], decision["high"], decision["basis"]) == (
        expected["low"],
        expected["high"],
        "measured",
    )
    service.wait_for(pods=2, holds=0)


def test_spinning_threads_avoid_the_busy_node_that_the_stock_scheduler_picks(profiled, cluster, service):
    cluster.kubectl("apply", "-f", profiled)
    cluster.create(node("a"), pod("small-request-but-busy", "second", cpu="100m", on="a"))
    cluster.create(node("b"), pod("large-request-but-waiting", "third", cpu="1", on="b"))

    with cluster.scheduler("stock", f"--kubeconfig={cluster.kubeconfig}", "--leader-elect=false"):
        cluster.create(pod("by-stock", "first"))
        assert eventually(lambda: cluster.node_of("by-stock")) == "a"
    cluster.delete("Pod", "by-stock")
    service.wait_for(profiles=3, nodes=2, pods=2)

    cluster.create(pod("by-rlsched", "first", schedulerName="rlsched"))
    assert eventually(lambda: cluster.node_of("by-rlsched")) == "b"
    decision = json.loads(cluster.get("Pod", "by-rlsched")["metadata"]["annotations"]["rlsched.io/decision"])
    ((rule, nodes),) = decision["turned_away"].items()
    assert "below its floor" in rule
    assert nodes == 1
