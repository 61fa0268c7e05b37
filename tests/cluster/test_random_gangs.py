"""Random gangs with ports, affinities, spread and claims, among deletions and restarts.

Each round has a pool of nodes to itself, and several run at once.
"""

import random
import time
from collections import Counter

import pytest

from tests.support.gangs import (
    HAS_CLAIMS,
    add_devices,
    delete_claims,
    delete_devices,
    host,
)
from tests.support.random_gangs import NODES, RULES, Gang, fits, has_room

SETTINGS = {"gangTimeoutS": 70}
KUBE_SCHEDULER_FLAGS = ["--pod-max-in-unschedulable-pods-duration=30s"]  # as in the chart
POOLS = 40
# An attempt of a gang with claims and affinity can last a minute. Each of a pool's three other gangs may
# fail four times before it must pause, and the one that fits may then be in a pause of four minutes itself.
SETTLE_S = 1200


def random_gang(rng, pool, name):
    has_claims = HAS_CLAIMS and rng.random() < 0.3
    return Gang(name, pool, rng.randint(2, 5), rng.randint(1, 2), rng.choice(RULES), has_claims)


def faults(gangs, bound):
    """Say what is wrong, or is yet to come right."""
    found = []
    used = {pool: Counter() for pool in range(POOLS)}
    nodes_of = {}
    for gang in gangs:
        placed = {name: bound[name].partition("-")[2] for name in gang.pods if name in bound}
        nodes_of[gang.name] = [placed[name] for name in sorted(placed, key=gang.pods.get, reverse=True)]
        for name, node in placed.items():
            used[gang.pool] += gang.use(gang.pods[name], node)
    assert all(map(has_room, used.values()))
    for gang in gangs:
        nodes = nodes_of[gang.name]
        if 0 < len(nodes) < gang.size:
            found.append(f"partly bound, on {nodes}: {gang}")
        elif not nodes and fits(gang, frozenset(used[gang.pool].items())):
            found.append(f"fits and has not started: {gang}")
    return found


def disturb(rng, plane, service, gangs, tally):
    """Now and then, replace a pending member or restart something."""
    chance = rng.random()
    gang = rng.choice(gangs)
    if chance < 0.07 and (pending := [name for name in gang.pods if not plane.node_of(name)]):
        gang.new_pod(plane, gang.delete_pod(plane, rng.choice(pending)))
        gang.was_disturbed = True
        tally["members replaced"] += 1
    elif 0.07 <= chance < 0.075:
        service.http.process.kill()
        service.stop()
        bound = plane.bound()
        for each in gangs:
            each.was_disturbed |= 0 < len(each.pods.keys() & bound.keys()) < each.size
        service.start()
        tally["service restarts"] += 1
    elif 0.075 <= chance < 0.08:
        service.restart_kube_scheduler()
        tally["kube-scheduler restarts"] += 1


def settle(plane, gangs, tally):
    """Act as the gangs' controller, until all has been right for two seconds."""
    deadline = time.monotonic() + SETTLE_S
    right_since = time.monotonic()
    shown = None
    while time.monotonic() - right_since < 2:
        time.sleep(0.5)
        pods = {each["metadata"]["name"]: each for each in plane.get("Pod")["items"]}
        for gang in gangs:
            for name in [name for name in gang.pods if "deletionTimestamp" in pods[name]["metadata"]]:
                gang.new_pod(plane, gang.delete_pod(plane, name))
                tally["evictions"] += 1
                assert gang.was_disturbed, f"evicted, though nothing broke into its start: {gang}"
        if found := faults(gangs, plane.bound()):
            right_since = time.monotonic()
            if found != shown:
                print(
                    f"after {right_since + SETTLE_S - deadline:.0f} s, {len(found)} to go:",
                    *found[:3],
                    sep="\n  ",
                )
            shown = found
            assert right_since < deadline, "\n".join(found)


def play_rounds(seed, plane, service, tally):
    rng = random.Random(seed)
    gangs = [
        random_gang(rng, pool, f"s{seed}p{pool}g{i}")
        for pool in range(POOLS)
        for i in range(rng.randint(2, 4))
    ]
    arrivals = [(gang, index == 0) for gang in gangs for index in range(gang.size)]
    rng.shuffle(arrivals)
    for gang, is_learner in arrivals:
        gang.new_pod(plane, is_learner)
        disturb(rng, plane, service, gangs, tally)
    settle(plane, gangs, tally)

    # One gang of each pool ends, and those that waited for its room must start.
    bound = plane.bound()
    for pool in range(POOLS):
        ending = rng.choice([gang for gang in gangs if gang.pool == pool])
        tally["started"] += all(name in bound for name in ending.pods)
        gangs.remove(ending)
        for name in list(ending.pods):
            ending.delete_pod(plane, name)
    settle(plane, gangs, tally)

    bound = plane.bound()
    tally["started"] += sum(all(name in bound for name in gang.pods) for gang in gangs)
    tally["gangs"] += len(gangs) + POOLS


@pytest.fixture(autouse=True)
def ends_empty(control_plane, service):
    """A claim that a failed round left allocated would fail the later ones."""
    yield
    control_plane.delete("Pod")
    if HAS_CLAIMS:
        delete_claims(control_plane)
    service.wait_for(pods=0, waiting_pods=0, holds=0, waiting_binds=0)


@pytest.fixture(scope="module")
def pools(control_plane):
    names = {f"{pool}-{node}": (pool, node) for pool in range(POOLS) for node in NODES}
    for name, (pool, node) in names.items():
        control_plane.create(host(name, NODES[node][0], f"{pool}-{node[0]}", pool=str(pool)))
    if HAS_CLAIMS:
        add_devices(
            control_plane, {name: NODES[node][1] for name, (_, node) in names.items() if NODES[node][1]}
        )
    tally = Counter()
    yield tally
    print(dict(tally))
    delete_devices(control_plane)


@pytest.mark.long
@pytest.mark.timeout(3 * SETTLE_S)
@pytest.mark.parametrize("seed", range(200 // POOLS))
def test_no_gang_is_left_partly_bound_and_every_gang_that_fits_starts(control_plane, service, pools, seed):
    started = pools["started"]
    play_rounds(seed, control_plane, service, pools)
    assert pools["started"] - started >= POOLS / 2, "too few gangs start to show anything"
