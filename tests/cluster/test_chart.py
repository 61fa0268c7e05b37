"""The Helm chart, on a real control plane. No container engine takes part: see tests/support/chart.py."""

import hashlib
import json
import re
import secrets
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
import yaml

from rlsched.scheduler.kube_scheduler_config import scheduler_configuration
from rlsched.scheduler.placement.settings import Settings
from tests.support.chart import CHART, Replica, helm, only, render
from tests.support.delays import awaits_volume, provision, with_volume
from tests.support.kubelet import Kubelet
from tests.support.objects import gpu_node, gpu_pod, in_gang, marked, node, pod, profiles, write
from tests.support.processes import eventually, free_port, running, self_signed

OURS = {"schedulerName": "rlsched"}
NO_AGENT = {"agent": {"enabled": False}}
MONITORED = {"monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"a": "b"}}}
READS = [
    "list pods",
    "get jobs.batch",
    "watch deviceclasses.resource.k8s.io",
    "watch namespaces",
    "watch podgroups.scheduling.k8s.io",
    "watch podgroups.scheduling.x-k8s.io",
    "watch podgroups.scheduling.volcano.sh",
]
WRITES = [
    "create pods/binding",
    "create pods/eviction",
    "create jobprofiles.rlsched.io",
    "list poddisruptionbudgets.policy",
    "patch pods/status",
    "delete pods",
    "update persistentvolumes",
    "patch resourceclaims.resource.k8s.io/status",
]


def add_open_crd(plane, group, version, kind):
    """Another project's kind, with any content."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    crd["metadata"] = {"name": f"{kind.lower()}s.{group}"}
    plane.kubectl("apply", "-f", write(plane.folder / "crd.yaml", crd))
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")


@pytest.fixture
def namespace(cluster):
    """The API server warns of any pod template here that the strictest standard would refuse."""
    name = f"n{secrets.token_hex(4)}"
    cluster.kubectl("create", "namespace", name)
    cluster.kubectl("label", "namespace", name, "pod-security.kubernetes.io/warn=restricted")
    return name


@pytest.fixture
def install(cluster, namespace):
    """Returns the replicas, the leader first."""
    where = ("--namespace", namespace, "--kubeconfig", cluster.kubeconfig)
    with ExitStack() as stack:

        def install(values=None, replicas=1):
            values = NO_AGENT | (values or {})
            assert not helm("install", "rlsched", CHART, *where, values=values).stderr
            ours = "--selector=app.kubernetes.io/name=rlsched"
            stack.callback(
                cluster.kubectl, "delete", "clusterrole,clusterrolebinding,mutatingwebhookconfiguration", ours
            )
            started = []
            for index in range(replicas):
                started.append(Replica(cluster, stack, f"{namespace}-{index}", namespace, values))
                eventually(lambda: started[0].metric("active"))
            return started

        yield install


def test_the_api_server_accepts_the_chart_with_every_option(cluster, install, namespace):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        add_open_crd(cluster, "monitoring.coreos.com", "v1", kind)
    service = {"tokenSecret": "token", "tlsSecret": "tls", "listenAddress": "::"}
    install(MONITORED | {"service": service, "modelConfigMap": "model", "settings": {"floorCap": 0.7}}, 0)
    deployment = json.loads(cluster.kubectl("get", "deployment", "rlsched", "-n", namespace, "-o", "json"))
    assert deployment["spec"]["replicas"] == 2
    version = cluster.http.get("/version").json()["gitVersion"]
    tag = deployment["spec"]["template"]["spec"]["containers"][0]["image"].rpartition(":")[2]
    assert version.startswith(tag)

    for right in (
        "get secrets",
        "patch pods",
        "create pods",
        "update nodes",
        "update leases.coordination.k8s.io",
    ):
        assert not may(cluster, namespace, right), right
    assert [right for right in READS + WRITES if not may(cluster, namespace, right)] == []


def may(cluster, namespace, right):
    """Say whether this namespace's release has a right elsewhere, as `VERB KIND[.GROUP][/PART]`."""
    verb, target = right.split()
    qualified, _, subresource = target.partition("/")
    resource, _, group = qualified.partition(".")
    attributes = {"verb": verb, "resource": resource, "subresource": subresource, "group": group}
    account = f"system:serviceaccount:{namespace}:rlsched"
    review = {"spec": {"user": account, "resourceAttributes": attributes | {"namespace": "kube-system"}}}
    answer = cluster.http.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", json=review)
    return answer.json()["status"]["allowed"]


def test_40_kube_scheduler_gets_a_right_that_a_later_version_adds(cluster, install, namespace):
    """The API server of 1.37 adds this rule to its own role, and kube-scheduler cannot start without it."""
    install(replicas=0)
    right = "watch devicetaintrules.resource.k8s.io"
    assert not may(cluster, namespace, right)
    rule = {"apiGroups": ["resource.k8s.io"], "resources": ["devicetaintrules"], "verbs": ["list", "watch"]}
    change = json.dumps([{"op": "add", "path": "/rules/-", "value": rule}])
    cluster.kubectl("patch", "clusterrole", "system:kube-scheduler", "--type=json", f"--patch={change}")
    eventually(lambda: may(cluster, namespace, right))


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("v1.34", "v1.34.0"),
        ("1.37", "v1.37.0"),
        ("1.34+", "v1.34.0"),
        ("v1.34.2-gke.100", "v1.34.2"),
        ("v1.31.7-eks-bcf3d70", "v1.31.7"),
        ("v1.30.4+k3s1", "v1.30.4"),
        ("v1.38.0-rc.1", "v1.38.0-rc.1"),
    ],
)
def test_40_kube_schedulers_image_is_an_upstream_release(version, tag):
    (container,) = only(render(kubernetes=version), "Deployment")["spec"]["template"]["spec"]["containers"]
    assert container["image"].rpartition(":")[2] == tag
    has_deprecated_flag = "--pod-max-in-unschedulable-pods-duration=30s" in container["args"]
    assert has_deprecated_flag is not tag.startswith("v1.38")


def test_in_shadow_mode_the_account_can_only_read(cluster, install, namespace):
    install({"shadow": True}, replicas=0)
    assert [right for right in READS + WRITES if may(cluster, namespace, right)] == READS


@pytest.mark.long
def test_the_agents_account_serves_it_and_speaks_only_for_its_own_node(cluster, tmp_path):
    add_open_crd(cluster, "monitoring.coreos.com", "v1", "PodMonitor")
    add_open_crd(cluster, "monitoring.coreos.com", "v1", "ServiceMonitor")
    cluster.create(node("a"), node("b"))
    where = ("--namespace", "agents", "--kubeconfig", cluster.kubeconfig)
    values = {"agent": {"gpus": True, "runtimeClassName": "nvidia"}, "monitoring": {"serviceMonitor": True}}
    helm("install", "other", CHART, "--create-namespace", *where, values=values)
    with ExitStack() as stack:
        stack.callback(helm_uninstall, cluster, "other", *where)
        daemons = json.loads(cluster.kubectl("get", "daemonset", "-n", "agents", "-o", "json"))["items"][0]
        template = daemons["spec"]["template"]
        service = json.loads(cluster.kubectl("get", "service", "-n", "agents", "-o", "json"))["items"][0]
        assert not service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
        bound = ("--bound-object-kind=Node", "--bound-object-name=a")
        token = cluster.kubectl(
            "create", "token", template["spec"]["serviceAccountName"], "-n", "agents", *bound
        )
        account = cluster.write_kubeconfig("agent", token.strip())
        flags = [
            arg
            for arg in template["spec"]["containers"][0]["args"]
            if not arg.startswith(("--node", "--host", "--port"))
        ]
        assert flags == ["--cgroup-root=/host/cgroup", "--pod-logs=/host/pod-logs"]
        time.sleep(2)  # for the API server to load the policy
        for name, result in (("a", "written"), ("b", "error")):
            with Kubelet(tmp_path / name, stack).agent(name, account, "--interval", 0.5) as agent:
                series = f'{{kind="NodeLoad",result="{result}"}}'
                eventually(lambda agent=agent, series=series: series in agent.get("/metrics").text)
        assert "only about its own node" in (tmp_path / "b" / "agent.log").read_text()
        assert [load["metadata"]["name"] for load in cluster.get("NodeLoad")["items"]] == ["a"]


def helm_uninstall(cluster, *args):
    subprocess.run([cluster.programs["helm"], "uninstall", *args], check=True, capture_output=True)


def test_the_webhooks_certificate_is_trusted_and_outlasts_an_upgrade(cluster, install, namespace):
    def certificates():
        secret = json.loads(
            cluster.kubectl("get", "secret", "rlsched-webhook", "-n", namespace, "-o", "json")
        )
        hooks = json.loads(cluster.kubectl("get", "mutatingwebhookconfiguration", "rlsched", "-o", "json"))
        template = json.loads(cluster.kubectl("get", "deployment", "rlsched", "-n", namespace, "-o", "json"))
        checksum = template["spec"]["template"]["metadata"]["annotations"]["checksum/webhook"]
        assert {each["clientConfig"]["caBundle"] for each in hooks["webhooks"]} == {secret["data"]["ca.crt"]}
        assert checksum == hashlib.sha256(secret["data"]["tls.crt"].encode()).hexdigest()
        return secret["data"]

    install(replicas=0)
    first = certificates()
    helm(
        "upgrade",
        "rlsched",
        CHART,
        "--namespace",
        namespace,
        "--kubeconfig",
        cluster.kubeconfig,
        values=NO_AGENT,
    )
    assert certificates() == first


def test_the_charts_configuration_is_the_one_that_the_command_prints():
    config = only(render(namespace="kube-system"), "ConfigMap")["data"]["scheduler.yaml"]
    assert yaml.safe_load(config) == scheduler_configuration("http://127.0.0.1:8001", None)


def test_every_setting_reaches_the_service_and_a_slip_stops_the_install():
    settings = Settings(gpu_speeds={"Tesla-T4": 0.3}, floor_cap_by_namespace={"a": 0.5}, hold_s=1e7)
    values = settings.model_dump(by_alias=True)
    text = only(render({"settings": values}), "ConfigMap")["data"]["settings.yaml"]
    assert Settings.parse(yaml.safe_load(text), "the chart") == settings
    for key, slip in (
        ("florCap", {"settings": {"florCap": 1}}),
        ("floorCap", {"settings": {"floorCap": 2}}),
        ("extenderPort", {"extenderPort": 8000}),
    ):
        refused = helm("template", CHART, values=slip, check=False)
        assert refused.returncode
        assert key in refused.stderr


@pytest.mark.long
def test_the_charts_own_account_and_configuration_do_all_that_a_scheduler_does(cluster, install, namespace):
    certificate, key = self_signed(cluster.folder)
    token = secrets.token_hex(16)
    cluster.kubectl("create", "secret", "generic", "token", "-n", namespace, f"--from-literal=token={token}")
    cluster.kubectl(
        "create", "secret", "tls", "tls", "-n", namespace, f"--cert={certificate}", f"--key={key}"
    )
    add_open_crd(cluster, "scheduling.x-k8s.io", "v1alpha1", "PodGroup")
    cluster.create(*profiles(), node("a"), node("b"), pod("neighbour", "busy", on="a"))
    (replica,) = install({"service": {"tokenSecret": "token", "tlsSecret": "tls"}})

    cluster.create(with_volume(cluster, pod("spinner", "spinning", **OURS)))
    eventually(lambda: awaits_volume(cluster, "spinner"))
    provision(cluster, "spinner")
    assert eventually(lambda: cluster.node_of("spinner")) == "b"
    cluster.delete("Pod", "spinner")

    # Only the extender sees the PodGroup come, so it must wake the pods.
    label = {"scheduling.x-k8s.io/pod-group": "pair"}
    cluster.create(*(marked(pod(name, "no-such-profile", "1", **OURS), label) for name in "xy"))
    eventually(lambda: all("has no size" in cluster.why_pending(name) for name in "xy"))
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "pair"}}
    cluster.kubectl("apply", "-f", write(cluster.folder / "group.yaml", group | {"spec": {"minMember": 2}}))
    eventually(lambda: len(cluster.bound()) == 3, 15)
    eventually(lambda: cluster.events("ProfileNotFound") and cluster.events("Scheduled"))

    cluster.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
    cluster.create(pod("urgent", cpu="2", priorityClassName="high", **OURS))
    eventually(lambda: any("deletionTimestamp" in p["metadata"] for p in cluster.get("Pod")["items"]))
    assert not re.findall(".*(?:forbidden| WARNING | ERROR ).*", replica.logs)

    bearer = {"Authorization": f"Bearer {token}"}
    assert replica.http.post("/v1/placements", json=pod("p")).status_code == 401
    assert replica.http.post("/v1/placements", json=pod("p"), headers=bearer).status_code == 200
    assert replica.http.post("/extender/bind", json={}, headers=bearer).status_code == 404


@pytest.mark.long
def test_shadow_mode_records_our_choice_and_can_change_nothing(cluster, install):
    cluster.create(*profiles(), node("a"), pod("x", "busy", "100m", on="a"))
    cluster.create(node("b"), pod("y", "waiting", "1", on="b"))
    (replica,) = install({"shadow": True})
    with cluster.scheduler("stock", f"--kubeconfig={cluster.kubeconfig}", "--leader-elect=false"):
        cluster.create(pod("theirs", "spinning"), pod("ours", **OURS))
        (event,) = eventually(lambda: cluster.events("ShadowPlacement"))
    assert (event["involvedObject"]["name"], cluster.node_of("theirs")) == ("theirs", "a")
    assert "rlsched would have chosen b" in event["message"]
    assert replica.metric("shadow_gain_sum") > 0.3
    assert cluster.node_of("ours") is None
    assert replica.http.post("/extender/bind", json={}).status_code == 404
    rules = only(render(NO_AGENT | {"shadow": True}), "ClusterRole")["rules"]
    assert [
        rule["resources"] for rule in rules if not {"get", "list", "watch"}.issuperset(rule["verbs"])
    ] == [["events"]]


@pytest.mark.long
def test_prometheus_scrapes_the_service_and_every_query_finds_its_series(cluster, install, tmp_path):
    cluster.create(*profiles(), node("a"))
    (replica,) = install({"modelConfigMap": "absent"})
    objects = render(MONITORED)
    port = free_port()
    rules = only(objects, "PrometheusRule")["spec"]
    (board,) = (json.loads(o["data"]["rlsched.json"]) for o in objects if "rlsched.json" in o.get("data", {}))
    (endpoint,) = only(objects, "ServiceMonitor")["spec"]["endpoints"]
    target = {"targets": [replica.url.removeprefix("http://")]}
    job = {"job_name": only(objects, "Service")["metadata"]["name"], "metrics_path": endpoint["path"]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(write(tmp_path / "rules.yaml", rules))],
        "scrape_configs": [job | {"static_configs": [target]}],
    }
    command = [
        cluster.programs["prometheus"],
        f"--config.file={write(tmp_path / 'prometheus.yaml', config)}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with running(command), httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", trust_env=False) as http:

        def query(expression):
            expression = expression.replace("$job", "rlsched").replace("$__rate_interval", "1m")
            with suppress(httpx.TransportError):
                answer = http.get("/query", params={"query": expression})
                assert answer.status_code in (200, 503), answer.text
                return answer.is_success and answer.json()["data"]["result"]

        def alerts():
            return {series["metric"]["alertname"] for series in query("ALERTS")}

        eventually(lambda: query('rate(rlsched_binds_total{result="bound"}[1m])'))
        cluster.create(pod("p", "busy", **OURS))
        eventually(lambda: query('rate(rlsched_binds_total{result="bound"}[1m]) > 0'))
        panels = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
        assert panels
        # The others need a slowed pod, a waiting one or an agent. test_managed.py finds their series.
        needs_more = ("slowed_pod", "by_rule", "_request_")
        assert all(isinstance(query(expression), list) for expression in panels)
        assert [each for each in panels if not query(each) and not any(map(each.count, needs_more))] == []
        for rule in rules["groups"][0]["rules"]:
            assert isinstance(query(rule["expr"]), list), rule["alert"]
            selectors = re.findall(r"\w+\{[^}]*\}", rule["expr"])
            assert selectors
            assert all(map(query, selectors)), rule["alert"]

        eventually(lambda: alerts() == {"RlschedModelFails"})
        decision = cluster.get("Pod", "p")["metadata"]["annotations"]["rlsched.io/decision"]
        assert "the model could not be loaded" in decision
        replica.processes["extender"].kill()
        eventually(lambda: "RlschedHasNoActiveReplica" in alerts())


@pytest.mark.long
@pytest.mark.parametrize("comes_back", [True, False])
def test_killing_the_active_extender_in_a_burst_overbooks_nothing(cluster, install, comes_back):
    """Only the extender counts GPU memory, and there is just enough of it."""
    cluster.create(*(gpu_node(f"n{index}", 5, 16_384, 8) for index in range(25)))
    leader, standby = install(replicas=2)
    pods = [gpu_pod(f"p{index}", "4Gi", **OURS) for index in range(500)]
    pods = [in_gang(body, f"g{i // 5}", 5) if i // 5 % 4 == 0 else body for i, body in enumerate(pods)]
    with ThreadPoolExecutor(4) as pool:
        burst = pool.map(cluster.create, pods)
        eventually(lambda: leader.metric('binds_total{result="bound"}') >= 100)
        assert standby.metric("active") == 0
        leader.processes["extender"].kill()
        list(burst)
    assert len(cluster.bound()) < 500, "the burst was over before the kill"

    if comes_back:
        leader.start("extender")
    else:
        assert not leader.passes("kube-scheduler", "livenessProbe")
        leader.processes["kube-scheduler"].terminate()
    active = leader if comes_back else standby
    eventually(lambda: active.metric("pods") == 500, 120)
    assert Counter(cluster.bound().values()) == {f"n{index}": 20 for index in range(25)}
    assert (active.metric("active"), active.metric("holds")) == (1, 0)


@pytest.mark.long
def test_22_the_leader_dies_between_filter_and_bind(cluster, install):
    cluster.create(gpu_node("a", replicas=4))
    leader, standby = install(replicas=2)
    cluster.create(with_volume(cluster, gpu_pod("held", "10Gi", **OURS)))
    eventually(lambda: awaits_volume(cluster, "held"))
    assert leader.metric("holds") == 1
    for process in leader.processes.values():
        process.kill()
    cluster.create(gpu_pod("rival", "10Gi", **OURS))
    provision(cluster, "held")

    (winner,) = eventually(cluster.bound, 60)
    (loser,) = {"held", "rival"} - {winner}
    eventually(lambda: "insufficient GPU memory" in cluster.why_pending(loser))
    assert (standby.metric("active"), list(cluster.bound())) == (1, [winner])
