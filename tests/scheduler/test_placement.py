import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsched.common.files.documents import as_documents
from rlsched.common.objects.pods import parse_pod
from rlsched.predictor.model import ModelPredictor
from rlsched.predictor.sharing.batch import Batch
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.predictor.sharing.prediction import BatchPrediction, PredictionColumns
from rlsched.scheduler import place
from rlsched.scheduler.core.handlers import load_documents
from rlsched.scheduler.core.scheduler import Scheduler
from rlsched.scheduler.placement import filters, scores
from rlsched.scheduler.placement.decide import decide
from rlsched.scheduler.placement.decision import Level
from rlsched.scheduler.placement.node_predictor import NodePredictor
from tests.support.objects import container, gpu_node, gpu_pod, node, pod, profile, profiles
from tests.support.processes import ROOT

TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
DAEMON = {"ownerReferences": [{"kind": "DaemonSet", "name": "logs"}]}


def placed(new, *cluster):
    (placement,) = place(new, cluster=[*profiles(), *cluster])
    return placement


def requiring(*terms):
    return {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    }


def term(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("new", "cluster", "rule"),
    [
        (pod("p", cpu=2), [node("a")], None),
        (pod("p", cpu="2001m"), [node("a")], "insufficient cpu"),
        (pod("p", cpu=1), [node("a"), pod("r", cpu="1500m", on="a")], "insufficient cpu"),
        (pod("p", cpu=1), [node("a"), pod("r", cpu=2, on="a") | {"status": {"phase": "Succeeded"}}], None),
        (pod("p", cpu=0), [node("a"), pod("r", cpu=3, on="a")], None),
        (pod("p"), [node("a", extra={"pods": 1}), pod("r", on="a")], "too many pods"),
        (
            pod("p", containers=[container(limits={"nvidia.com/gpu": 1})]),
            [node("a")],
            "insufficient nvidia.com/gpu",
        ),
        (pod("p", "busy"), [node("a", memory="100Mi")], "insufficient memory for the profiled peak"),
        (
            pod("p", "busy"),
            [node("a", memory="500Mi"), pod("r", "busy", on="a")],
            "insufficient memory for the profiled peak",
        ),
        (pod("p"), [node("a", memory="100Mi"), pod("r", "busy", on="a")], None),
        (pod("p"), [node("a", unschedulable=True)], "node is unschedulable"),
        (pod("p"), [node("a", taints=[TAINT])], "untolerated taint"),
        (pod("p"), [node("a", taints=[TAINT | {"effect": "PreferNoSchedule"}])], None),
        (pod("p", tolerations=[{"key": "gpu", "value": "yes"}]), [node("a", taints=[TAINT])], None),
        (
            pod("p", tolerations=[{"key": "gpu", "value": "no"}]),
            [node("a", taints=[TAINT])],
            "untolerated taint",
        ),
        (
            pod("p", tolerations=[{"operator": "Exists"}]),
            [node("a", taints=[TAINT], unschedulable=True)],
            None,
        ),
        (pod("p", nodeSelector={"disk": "ssd"}), [node("a", labels={"disk": "ssd"})], None),
        (pod("p", nodeSelector={"disk": "ssd"}), [node("a")], "node selector does not match"),
        (pod("p", affinity=requiring(term("z", "In", "1"), term("z", "NotIn", "1"))), [node("a")], None),
        (pod("p", affinity=requiring(term("n", "Gt", "9"))), [node("a", labels={"n": "10"})], None),
        (
            pod("p", affinity=requiring(term("n", "Lt", "9"))),
            [node("a")],
            "required node affinity does not match",
        ),
        (pod("p", affinity=requiring({})), [node("a")], "required node affinity does not match"),
    ],
)
def test_fit(new, cluster, rule):
    placement = placed(new, *cluster)
    assert (placement.node, placement.turned_away) == ((None, {rule: 1}) if rule else ("a", {}))


class Scripted:
    """Gives exact figures, which the thresholds need and the model cannot give."""

    def __init__(self, before, after, own):
        self._answers = {0: (), 1: (before,), 2: (after, own)}

    def predict_mixes(self, mixes):
        kept = np.array([answer for mix in mixes for answer in self._answers[len(mix.jobs)]], dtype=float)
        return BatchPrediction(Batch(mixes), PredictionColumns(kept, kept, kept, kept < 0), kept)


def cluster_of(*objects, settings=None):
    scheduler = Scheduler(FallbackPredictor(ModelPredictor()), settings)
    load_documents(scheduler, list(as_documents([*profiles(), *objects], "test")))
    return scheduler.snapshot()


@pytest.mark.parametrize(
    ("new", "neighbour", "before", "after", "own", "rule"),
    [
        pytest.param({"job": "busy"}, {"job": "busy"}, 1, 0.5, 0.5, None, id="exactly the floor is enough"),
        pytest.param(
            {"job": "busy"}, {}, 1, 1, 0.49, "the pod's retention", id="a profiled pod's floor is a half"
        ),
        pytest.param({"job": "busy", "floor": 0.2}, {}, 1, 1, 0.3, None, id="an annotation lowers it"),
        pytest.param({"job": "busy", "floor": 0.9}, {}, 1, 1, 0.8, "the pod's retention", id="or raises it"),
        pytest.param(
            {"job": "busy"}, {"job": "busy"}, 0.51, 0.49, 1, "a neighbour's", id="a neighbour's floor holds"
        ),
        pytest.param(
            {}, {"job": "busy"}, 1, 0.4, 1, "a neighbour's", id="even against a pod with no profile"
        ),
        pytest.param(
            {}, {"job": "busy"}, 0.4, 0.36, 1, None, id="a neighbour below its floor bears a small loss"
        ),
        pytest.param({}, {"job": "busy"}, 0.4, 0.34, 1, "a neighbour's", id="but not a large one"),
        pytest.param({"job": "busy"}, {}, 1, 0.4, 0.5, None, id="yield may dip within the margin"),
        pytest.param({"job": "busy"}, {}, 1, 0.2, 0.5, "the node's yield", id="but not beyond"),
        pytest.param({}, {}, 1, 0.1, 0.1, None, id="a pod with no profile has no floor and no duty to yield"),
        pytest.param(
            {"job": "busy"}, {"metadata": DAEMON}, 1, 0.1, 0.1, None, id="a node with only daemons passes"
        ),
    ],
)
def test_interference(new, neighbour, before, after, own, rule):
    cluster = cluster_of(node("a"), pod("r", on="a", **neighbour))
    decision = decide(
        parse_pod(pod("p", **new), "test"),
        cluster,
        NodePredictor(FallbackPredictor(Scripted(before, after, own))),
    )
    assert decision.rejections[0].rule.startswith(rule) if rule else decision.candidates


@pytest.mark.parametrize(
    ("job", "after", "rule"),
    [
        ("busy", 0.8, None),
        ("busy", 0.6, "the node's yield would rise by less than 0.2"),
        ("busy", 0.4, "the node's yield would fall"),
        (None, 0.4, None),
    ],
)
def test_each_profiled_pod_must_add_to_the_yield(job, after, rule):
    cluster = cluster_of(node("a"), pod("r", on="a", restartPolicy="Never"))
    predictor = NodePredictor(FallbackPredictor(Scripted(1, after, 0.5)))
    decision = decide(parse_pod(pod("p", job), "test"), cluster, predictor)
    assert [each.rule for each in decision.rejections] == [rule] * bool(rule)


def test_a_placement_shows_its_figures_and_counts_the_nodes_that_each_rule_turned_away():
    crowded = [node("a"), pod("x", "busy", on="a"), node("b"), pod("y", "busy", on="b")]
    placement = placed(
        pod("p", "spinning"), *crowded, node("c"), pod("z", "waiting", on="c"), node("d", cpu=0.1)
    )
    assert placement.node == "c"
    assert placement.turned_away == {
        "the pod's retention would be below its floor of 0.5": 2,
        "insufficient cpu": 1,
    }
    assert placement.low < placement.retention <= placement.high
    assert placement.score["retention"] == placement.retention
    assert placement.score["neighbours"] == -placement.neighbours["default/z"]
    text = "\n".join(placement.reasons)
    assert f"score {sum(placement.score.values()):.4f}" in text
    assert "default/z loses" in text
    assert "2 nodes rejected" in text


def test_earlier_pods_count_against_later_ones():
    placements = place(
        *(pod(f"p{i}", "spinning") for i in range(3)), cluster=[*profiles(), node("a"), node("b")]
    )
    assert [placement.node for placement in placements] == ["a", "b", None]


def test_pods_without_profiles_spread_even_if_they_request_nothing():
    placements = place(*(pod(f"p{i}", cpu=0) for i in range(4)), cluster=[node("a"), node("b")])
    assert [placement.node for placement in placements] == ["a", "b", "a", "b"]


def test_among_equals_a_profiled_pod_leaves_the_large_node_whole():
    assert placed(pod("p", "busy"), node("large", cpu=64), node("small")).node == "small"


def test_a_preference_settles_a_tie_but_does_not_outweigh_speed():
    preferred = [{"weight": 1, "preference": term("zone", "In", "b")}]
    new = pod(
        "p", "busy", affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    )
    nodes = [node("a"), node("b", labels={"zone": "b"})]
    assert placed(new, *nodes).node == "b"
    assert placed(new, *nodes, pod("x", "busy", on="b"), pod("y", "busy", on="b")).node == "a"


def test_a_profile_is_found_only_in_the_pods_own_namespace():
    placement = placed(pod("p", "busy", metadata={"namespace": "lab"}), node("a"))
    assert (placement.node, placement.basis) == ("a", None)
    assert "JobProfile lab/busy was not found, so the pod counts as busy" in placement.reasons


def test_the_pods_environment_caps_threads_that_follow_the_host():
    cluster = [profile("wide", "spinning", followHost=True), node("a", cpu=32), pod("r", "busy", on="a")]
    assert placed(pod("p", "wide"), *cluster).node is None
    assert (
        placed(pod("p", "wide", containers=[container(env={"OMP_NUM_THREADS": "2"}, cpu=1)]), *cluster).node
        == "a"
    )


@pytest.mark.parametrize(
    ("new", "note"),
    [
        (pod("p", "passive"), "OMP_WAIT_POLICY was PASSIVE in the profile but is unset"),
        (
            pod("p", metadata={"annotations": {"rlsched.io/profil": "busy"}}),
            "did you mean rlsched.io/profile?",
        ),
        (pod("p", metadata={"labels": {"rlsched.io/gnag": "g"}}), "did you mean rlsched.io/gang?"),
        (pod("p", metadata={"annotations": {"rlsched.io/gpu-memory": "1Gi"}}), "the pod requests no GPU"),
        (pod("p", volumes=[{"persistentVolumeClaim": {}}]), "not checked in a dry run"),
    ],
)
def test_what_placement_ignores_is_said(new, note):
    assert any(note in reason for reason in placed(new, node("a")).reasons)


def test_one_dump_can_serve_as_both_input_and_cluster():
    dump = [
        *profiles(),
        node("a"),
        node("b", cpu=3),
        pod("pending", "spinning"),
        pod("running", "busy", on="a"),
    ]
    for placements in (place(*dump), place(*dump, cluster=dump)):
        assert [(p.pod, p.node, p.retention) for p in placements] == [
            ("pending", "b", 1),
            ("running", "a", 1),
        ]


def test_a_neighbour_with_a_broken_annotation_still_counts():
    assert placed(pod("p", cpu=1), node("a"), pod("r", floor="x", cpu=2, on="a")).turned_away == {
        "insufficient cpu": 1
    }


MILLICORES = st.sampled_from([0, 100, 500, 1000, 1500, 3000])


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.lists(MILLICORES, min_size=1, max_size=10))
def test_with_no_profiles_a_pod_is_placed_exactly_when_its_request_fits(sizes, requests):
    free = {f"n{i}": 1000 * cpus for i, cpus in enumerate(sizes)}
    nodes = [node(name, cpu=f"{room}m") for name, room in free.items()]
    placements = place(*(pod(f"p{i}", cpu=f"{m}m") for i, m in enumerate(requests)), cluster=nodes)
    for millicores, placement in zip(requests, placements, strict=True):
        assert (placement.node is not None) == (max(free.values()) >= millicores)
        if placement.node:
            free[placement.node] -= millicores
    assert min(free.values()) >= 0


@given(
    st.lists(
        st.tuples(st.sampled_from(["spinning", "passive", "busy", "waiting", None]), MILLICORES), max_size=10
    )
)
def test_no_series_of_decisions_breaks_a_floor_or_changes_the_cluster(arrivals):
    cluster = cluster_of(node("a"), node("b", cpu=4))
    node_predictor = NodePredictor(FallbackPredictor(ModelPredictor()))
    for index, (job, millicores) in enumerate(arrivals):
        new = parse_pod(pod(f"p{index}", job, cpu=f"{millicores}m"), "test")
        before = {name: dict(pods) for name, pods in cluster.pods_by_node.items()}
        decision = decide(new, cluster, node_predictor)
        assert decision.candidates or index > 0
        assert cluster.pods_by_node == before
        assert sorted([*decision.scores, *(n for each in decision.rejections for n in each.nodes)]) == [
            "a",
            "b",
        ]
        for candidate in decision.candidates:
            assert candidate.prediction.retention >= cluster.floor_of(new)
            assert all(effect.after >= effect.floor for effect in candidate.effects)
            cluster.add_pod(new, candidate.node)


@pytest.mark.parametrize(
    ("module", "needed"), [("rlsched.scheduler.placement.decide", {"numpy"}), ("rlsched.cli.app", set())]
)
def test_no_heavy_library_is_loaded_by(module, needed):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert module in loaded
    assert {"fastapi", "kubernetes", "xgboost", "sklearn", "numpy", "torch"} & set(loaded) == needed


def test_a_job_avoids_an_empty_node_that_is_too_small_to_feed_it_unless_its_limit_is_smaller_still():
    nodes = [node("small", cpu=1), node("large", cpu=8)]
    assert placed(pod("p", "spinning"), *nodes).node == "large"
    unmet = 1 - 1 / profile("spinning")["spec"]["cpu"]["cores"]
    assert placed(pod("p", "spinning"), nodes[0]).score["hardware"] == pytest.approx(-unmet, abs=0.001)
    assert placed(pod("p", "busy"), *nodes).node == "small"
    limited = pod("p", "spinning", containers=[container(limits={"cpu": "500m"})])
    assert placed(limited, *nodes).node == "small"


def test_a_broken_profile_in_a_cluster_file_affects_only_the_pods_that_name_it():
    broken = profile("broken", like="busy")
    del broken["spec"]["cpu"]
    with pytest.warns(UserWarning, match="spec.cpu: missing"):
        placed = place(pod("p", "busy"), pod("q", "broken"), cluster=[node("a", 8), profile("busy"), broken])
    assert [each.basis for each in placed] == ["measured", None]
    assert "cannot be used (spec.cpu: missing)" in placed[1].reasons[-1]


@pytest.mark.parametrize(
    ("new", "cluster", "level", "resource"),
    [
        (pod("p"), [node("a", taints=[TAINT])], Level.CONSTRAINTS, None),
        (pod("p", cpu=3), [node("a")], Level.RESOURCES, "cpu"),
        (pod("p", "busy"), [node("a", memory="100Mi")], Level.RESOURCES, "memory"),
        (gpu_pod("p", "20Gi"), [gpu_node("a")], Level.RESOURCES, "nvidia.com/gpu.memory"),
        (pod("p", "spinning"), [node("a"), pod("r", "busy", on="a")], Level.INTERFERENCE, None),
    ],
)
def test_a_rejection_gives_its_level_and_the_resource_that_is_short(new, cluster, level, resource):
    predictor = NodePredictor(FallbackPredictor(ModelPredictor()))
    (rejection,) = decide(parse_pod(new, "test"), cluster_of(*cluster), predictor).rejections
    assert (rejection.level, rejection.resource) == (level, resource)


def test_the_filters_are_listed_in_the_order_in_which_their_levels_run():
    levels = [entry.level.value for entry in filters.FILTERS]
    assert levels == sorted(levels)


def example_in_contributing(name, module):
    (code,) = re.findall(rf"```py\n(def {name}\(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)
    namespace = dict(vars(module))
    exec(code, namespace)
    return namespace[name]


@pytest.mark.parametrize("level", list(Level))
def test_listing_a_filter_at_any_level_is_all_that_it_takes(level, monkeypatch):
    cluster = [node("a", 64), *(pod(f"r{index}", cpu=0, on="a") for index in range(8)), node("b", 1)]
    assert placed(pod("p"), *cluster).node == "a"
    entry = filters.Filter(level, example_in_contributing("job_limit", filters))
    monkeypatch.setattr(filters, "FILTERS", (*filters.FILTERS, entry))
    placement = placed(pod("p"), *cluster)
    assert (placement.node, placement.turned_away) == ("b", {"node has too many jobs": 1})


@pytest.mark.parametrize("count", [3, 100])
def test_a_score_can_read_predictions_in_a_cluster_of_any_size(count, monkeypatch):
    def has_neighbours(context, expected):
        column = np.zeros(len(context.table))
        for row, prediction in expected.predictions.items():
            column[row] = len(prediction.before)
        return column

    monkeypatch.setattr(scores, "SCORES", (*scores.SCORES, scores.Score("neighboured", has_neighbours)))
    nodes = [node(f"n{index}", 8) for index in range(count)]
    assert placed(pod("p"), *nodes, pod("r", on="n2")).node == "n2"


def test_listing_a_score_is_all_that_it_takes(monkeypatch):
    spot = node("a", labels={"capacity-type": "spot"})
    assert placed(pod("p"), spot, node("b")).node == "a"
    entry = scores.Score("spot", example_in_contributing("spot", scores))
    monkeypatch.setattr(scores, "SCORES", (*scores.SCORES, entry))
    assert placed(pod("p"), spot, node("b")).node == "b"
    assert placed(pod("p"), spot).score["spot"] == -0.05
