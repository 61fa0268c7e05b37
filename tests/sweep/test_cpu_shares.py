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


def test_a_job_that_queues_behind_another_programs_moves_to_an_idle_cpu(monkeypatch):
    monkeypatch.setattr("psutil.cpu_percent", lambda percpu: [100, 3])
    monkeypatch.setattr("random.random", lambda: 0.9)
    monkeypatch.setattr("rlsched.sweep.cpu_shares.online_cpus", lambda: [0, 1])
    shares = CpuShares(1, [[0], [1]])
    (job,) = start(shares, 1)
    for cores, moves in ((1.0, []), (0.5, [[1]])):
        job.sampler.samples = [SimpleNamespace(usage=SimpleNamespace(wait_s=1, duration_s=2, cores=cores))]
        shares.move_if_crowded(job)
        assert job.moves == moves


def test_jobs_that_are_looked_at_in_the_same_moment_do_not_take_busy_cpus_for_idle(monkeypatch):
    readings = iter([[100, 100], [0, 0]])  # psutil gives zeros if no time has passed
    monkeypatch.setattr("psutil.cpu_percent", lambda percpu: next(readings))
    monkeypatch.setattr("random.random", lambda: 0.9)
    monkeypatch.setattr("rlsched.sweep.cpu_shares.online_cpus", lambda: [0, 1])
    shares = CpuShares(1, [[0], [1]])
    for job in start(shares, 2):
        job.sampler.samples = [SimpleNamespace(usage=SimpleNamespace(wait_s=1, duration_s=2, cores=0.5))]
        shares.move_if_crowded(job)
        assert job.moves == []
