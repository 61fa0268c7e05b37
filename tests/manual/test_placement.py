"""Each annotation, label, setting and part of the score that the manual shows is one that `place` knows."""

import pytest
import yaml

from rlsched.profiler import InputError
from rlsched.scheduler import place
from tests.manual.pages import mentions, names, table
from tests.support.objects import gpu_node, gpu_pod, in_gang, marked, node, node_load, pod, profile

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
# A valid value for each key on a pod. An unknown key would bring a warning, which fails the test.
POD_KEYS = {
    "profile": "busy",
    "min-retention": "0.5",
    "gpu-memory": "1Gi",
    "steps-regex": r"step=(\d+)",
    "gang": "g",
    "gang-size": "1",
    "gang-whole": "true",
    "role": "actor",
    "predicted-retention": "1.000",
    "decision": "{}",
    "woken-at": "2026-01-01T00:00:00Z",
    "movable": "true",
    "moved-at": "2026-01-01T00:00:00Z",
    "tune": "false",
    "tuned": "OMP_NUM_THREADS=1",
    "sweep": "1",
}
POD_LABELS = {"managed": "true"}
NODE_KEYS = {"rack": "r1", "topology-manager-policy": "none", "cpu-manager-policy": "none", "node-type": "t"}


def qualified(keys):
    return {f"rlsched.io/{key}": value for key, value in keys.items()}


def test_each_promised_key_is_known_on_a_pod_or_a_node():
    assert set(mentions(r"(?<!\.)rlsched\.io/(?!v1\b)([a-z][\w-]*\w)")) == {
        *POD_KEYS,
        *POD_LABELS,
        *NODE_KEYS,
    }
    cluster = [gpu_node("a", labels=qualified(NODE_KEYS)), profile("busy")]
    (placement,) = place(marked(gpu_pod("p"), qualified(POD_LABELS), qualified(POD_KEYS)), cluster=cluster)
    assert (placement.node, placement.basis) == ("a", "measured")
    with pytest.warns(UserWarning, match="rlsched.io/colour"):
        place(marked(pod("p"), annotations={"rlsched.io/colour": "red"}), cluster=cluster)


def test_the_annotations_for_a_floor_and_for_gpu_memory_turn_a_node_away():
    cluster = [profile("busy"), gpu_node("a", cpu=1), pod("running", "busy", on="a", floor=0)]
    assert [place(pod("p", "busy", floor=floor), cluster=cluster)[0].node for floor in (0.1, 0.9)] == [
        "a",
        None,
    ]
    assert [place(gpu_pod("p", size), cluster=gpu_node("a"))[0].node for size in ("1Gi", "1Ti")] == [
        "a",
        None,
    ]


def test_each_promised_setting_is_accepted_with_the_value_that_is_shown_and_no_other_key_is():
    rows = table("key", "default", "meaning")
    settings = {key.strip("`"): yaml.safe_load(default.strip("`")) for key, default, _ in rows}
    pods = [pod(f"p{number}", "busy", "100m", floor=0.1) for number in range(5)]
    cluster = [node("a"), profile("busy")]
    assert place(pods, cluster=cluster, settings=settings) == place(pods, cluster=cluster)
    with pytest.raises(InputError, match="colour"):
        place(pods, cluster=cluster, settings=settings | {"colour": 1})


def test_each_promised_part_of_the_score_shows_in_a_placement():
    sender = profile("sender", like="busy")
    sender["spec"]["traffic"] = {"rolloutBytesPerS": 1e8, "weightBytesPerS": 0, "pacing": "turns"}
    gang = [in_gang(pod(role, "sender", floor=0.1), "g", 2, role) for role in ("learner", "actor")]
    tight = [in_gang(pod(f"p{index}", cpu=cpu), "g", 3) for index, cpu in enumerate([3, 2, 2])]
    discouraged = node("a", taints=[{"key": "k", "effect": "PreferNoSchedule"}])
    placements = [
        *place(gang, cluster=[sender, node("a", cpu=1)]),
        *place(pod("p", "spinning"), cluster=[profile("spinning"), node("a", cpu=1)]),
        *place(pod("p"), cluster=gpu_node("a")),
        *place(tight, cluster=[node("a", cpu=4), node("b", cpu=3)]),
        *place(pod("p"), cluster=[discouraged, node("b", unschedulable=True), node_load("b", 0)]),
    ]
    shown = {part for placement in placements for part in placement.score}
    assert set(names("part", "value")) - shown == set()
