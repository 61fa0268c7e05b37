"""Jobs that are confined get CPUs that others lack, and cores of their own while there are enough."""

from types import SimpleNamespace

from rlsched.sweep.cpu_shares import CpuShares

CORES = [[0, 4], [1, 5], [2, 6], [3, 7]]


def start(shares, count):
    running = []
    for _ in range(count):
        moves = []
        sampler = SimpleNamespace(job=SimpleNamespace(set_affinity=moves.append))
        group = SimpleNamespace(starts_confined=False)
        running.append(SimpleNamespace(cpus=shares.pick(running), group=group, sampler=sampler, moves=moves))
    return running


def test_cores_are_handed_out_before_their_second_threads():
    assert [job.cpus for job in start(CpuShares(2, CORES), 4)] == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_a_job_that_shares_a_cpu_moves_to_one_that_has_become_free():
    shares = CpuShares(1, [[0], [1]])
    first, _, third = start(shares, 3)
    shares.spread([first, third], 1)
    assert (first.moves, third.moves, third.cpus) == ([[1]], [], [0])
    shares.spread([third], 2)
    assert third.moves == [[0, 1]]
