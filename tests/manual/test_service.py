"""Each route and metric that the manual shows is served by a real `rlsched serve`."""

import json

import pytest

from tests.manual.pages import missing_json_keys, missing_metrics, spans, table
from tests.support.measured import starved
from tests.support.objects import node, node_load, pod, profile, write
from tests.support.processes import metric, serving

POD = pod("p", "busy", metadata={"namespace": "default", "uid": "u"})
# In the order of kube-scheduler's calls, since bind needs the room that filter held.
BODIES = {
    "/extender/filter": {"Pod": POD, "NodeNames": ["a"]},
    "/extender/prioritize": {"Pod": POD, "NodeNames": ["a"]},
    "/extender/bind": {"PodName": "p", "PodNamespace": "default", "PodUID": "u", "Node": "a"},
    "/extender/preempt": {"Pod": pod("q"), "NodeNameToMetaVictims": {"a": {"Pods": [{"UID": "u"}]}}},
    "/v1/placements": pod("q", "busy"),
    "/v1/predictions": {"profiles": [profile("busy")], "cpus": 2},
}


def routes():
    """Yield each route's method and path. A bare path shares the method and prefix of its row's first."""
    for cell, _ in table("route", "purpose"):
        first, *others = spans(cell)
        method, path = first.split()
        yield method, path
        for other in others:
            yield method, path.rpartition("/")[0] + other


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    slowed = [
        node("b"),
        pod("slow", "busy", on="b", metadata={"uid": "1"}),
        node_load("b", 2, pods=[starved("1", 0.1)]),
    ]
    waiting = pod("waits", schedulerName="rlsched")
    cluster = write(
        tmp_path_factory.mktemp("service") / "cluster.yaml", node("a"), profile("busy"), *slowed, waiting
    )
    with serving("--cluster", cluster) as http:
        yield http


@pytest.fixture(scope="module")
def answers(service):
    """Call every route once, and return the answers by path."""
    found = {path: service.post(path, json=body) for path, body in BODIES.items()}
    return found | {path: service.get(path) for method, path in routes() if method == "GET"}


def test_each_promised_route_answers(answers):
    assert {path: answer.status_code for path, answer in answers.items()} == {
        path: 200 for _, path in routes()
    }


def test_the_extenders_verbs_place_a_pod(answers, service):
    assert answers["/extender/filter"].json()["NodeNames"] == ["a"]
    assert [each["Host"] for each in answers["/extender/prioritize"].json()] == ["a"]
    assert answers["/extender/bind"].json() == {"Error": ""}
    assert list(answers["/extender/preempt"].json()["NodeNameToMetaVictims"]) == ["a"]
    assert metric(service, 'binds_total{result="bound"}') == 1


def test_rest_answers_as_the_commands_do(answers):
    assert missing_json_keys("place", answers["/v1/placements"].json()) == []
    assert missing_json_keys("predict", answers["/v1/predictions"].json()) == []


def test_rest_refuses_bad_input_with_422_and_a_detail(service):
    answer = service.post("/v1/predictions", content=json.dumps(BODIES["/v1/predictions"] | {"cpus": "x"}))
    assert answer.status_code == 422
    assert "cpus" in answer.json()["detail"]


def test_each_promised_metric_is_exported_with_its_labels_and_results(answers):
    rows = table("metric, after `rlsched_`")
    exposition = answers["/metrics"].text
    assert missing_metrics(rows, exposition) == []
    for metrics, meaning in rows:
        counters = [name.removesuffix("{result}") for name in spans(metrics) if name.endswith("{result}")]
        for counter, results in zip(counters, meaning.split(";"), strict=False):
            for result in spans(results):
                assert f'rlsched_{counter}{{result="{result}"}}' in exposition
