"""Findings about how work is split between a job's processes."""

import re
import statistics
from collections import defaultdict

from .examination import Examination
from .finding import Finding

# A worker that is woken for less work than this costs more in messages than it takes off its parent.
_CHEAP_STEP_S = 250e-6
_ACTOR = re.compile(r"actor|env_?runner|rollout|sampler|explorer", re.IGNORECASE)


def _families(seen: Examination) -> list[tuple[int, list[int]]]:
    """Each working process, with the working descendants that run the same program."""
    working = {pid for pid, cores in seen.cores_by_process.items() if cores > 0.004 and pid in seen.processes}
    children = defaultdict(list)
    for pid in sorted(working):
        parent = seen.processes[pid].parent
        while parent in seen.processes and parent not in working:  # such as a fork server
            parent = seen.processes[parent].parent
        if parent in working and seen.processes[parent].program == seen.processes[pid].program:
            children[parent].append(pid)
    return list(children.items())


def subprocess_overhead(seen: Examination) -> Finding | None:
    for parent, children in _families(seen) if seen.rate else ():
        mains = [seen.usage.threads[pid, pid] for pid in children if (pid, pid) in seen.usage.threads]
        wakes = sum(thread.voluntary_switches for thread in mains) / seen.usage.duration_s
        cores, own = [seen.cores_by_process[pid] for pid in children], seen.cores_by_process[parent]
        per_step = wakes / (seen.rate or 1)
        if per_step < 0.3 or wakes < 500 or own < max(0.25, *cores) or sum(cores) < 0.08:
            continue
        if (each_s := sum(cores) / max(wakes, seen.rate or 1)) < _CHEAP_STEP_S:
            evidence = (
                f"The parent uses {own:.2f} cores while its {len(children)} workers mostly sleep, at"
                f" {statistics.fmean(cores):.2f} cores each. They are woken {per_step:.1f} times for each"
                f" step, for {1e6 * each_s:.0f} microseconds of work, most of which is the message itself."
            )
            remedy = (
                "Step such cheap environments in the learner's own process: DummyVecEnv in Stable-Baselines3,"
                " SyncVectorEnv in Gymnasium, or `--vec-env dummy` in RL Zoo."
            )
            return Finding("subprocess-overhead", evidence, remedy)
    return None


def starved_learner(seen: Examination) -> Finding | None:
    for learner, actors in _named_roles(seen) or _families(seen):
        cores = seen.cores_by_process[learner]
        runnable = min(_runnable(seen, pid) for pid in actors)
        spare = seen.cpus - seen.cores - (seen.others_cores or 0)
        on_gpu = learner in seen.gpu_pids
        if on_gpu and seen.gpu and (seen.gpu.utilisation or 0) > 0.5:
            continue
        # With no core to spare, more actors need another machine, so the case has to be plain.
        has_room = spare > 0.5 or on_gpu
        is_idle = cores < 0.4 if has_room else _runnable(seen, learner) < 0.1
        learns = on_gpu or seen.processes[learner].has_arrays or _hears_from_others(seen, learner)
        if not learns or not is_idle or runnable < (0.85 if has_room else 0.97):
            continue
        whose = "Its one actor is" if len(actors) == 1 else f"Its {len(actors)} actors are"
        evidence = (
            f"{whose} busy {min(1, runnable):.0%} of the time, while the learner uses {cores:.2f} cores."
        )
        if on_gpu and seen.gpu and seen.gpu.utilisation is not None:
            evidence += f" The GPU is busy {seen.gpu.utilisation:.0%} of the time."
        wanted = min(64 * len(actors), round(0.8 * len(actors) / cores))
        remedy = f"Add actors, each with a core: the learner could keep up with about {wanted}."
        gain = min(wanted / len(actors), seen.cpus / seen.cores)
        return Finding("starved-learner", evidence, remedy, gain if gain > 1.1 else None)
    return None


def _runnable(seen: Examination, pid: int) -> float:
    threads = [thread for (owner, _), thread in seen.usage.threads.items() if owner == pid]
    return max(sum(t.run_s for t in threads), *(t.run_s + t.wait_s for t in threads)) / seen.usage.duration_s


def _hears_from_others(seen: Examination, pid: int) -> bool:
    """It does more with what it is sent than a launcher does, which passes on lines."""
    return seen.cores_by_process[pid] > 0.02


def _named_roles(seen: Examination) -> list[tuple[int, list[int]]]:
    """Ray titles its workers by their class, and roles that are started apart differ in their commands."""
    cores = {pid: c for pid, c in seen.cores_by_process.items() if c > 0.004 and pid in seen.processes}
    commands = {pid: seen.processes[pid].command for pid in cores}
    shared = set.intersection(*map(set, commands.values())) if commands else set()
    actors = [
        pid
        for pid in cores
        if any(_ACTOR.search(word.rpartition("/")[2]) for word in set(commands[pid]) - shared)
    ]
    programs = {seen.processes[pid].program for pid in actors}
    others = [pid for pid in cores if pid not in actors and seen.processes[pid].program in programs]
    return [(max(others, key=cores.__getitem__), actors)] if others else []
