"""Define the queues of jobs that the benchmarks run.

No job is in the predictor's corpus. Those of `JOB_TYPES` take 6 to 16 s alone, a third of it to start.
"""

import random
import re
import sys
from typing import NamedTuple

STEPS = r"steps=(\d+)"
MIXES = ("mixed", "identical", "waiting")
ENDLESS = 10**6  # steps


class JobType(NamedTuple):
    """A JobType is a training command, of which a queue runs several seeds."""

    name: str
    arguments: str
    steps: int
    threads: int | None = None  # that its code fixes; None leaves PyTorch's default

    def argv(self, seed: int = 0, threads: int | None = None, steps: int | None = None) -> list[str]:
        """Return the command. `threads` and `steps` override the type's own."""
        threads = threads or self.threads
        fixed = ["--threads", str(threads)] if threads else []
        own = [*self.arguments.split(), *fixed, "--steps", str(steps or self.steps), "--seed", str(seed)]
        return [sys.executable, "-m", "benchmarks.sweep.job", *own]


class Job(NamedTuple):
    """A Job is one seed of a JobType."""

    job_type: JobType
    seed: int

    @property
    def name(self) -> str:
        return f"{self.job_type.name}-{self.seed}"


JOB_TYPES = (
    JobType("ppo-pendulum", "PPO InvertedPendulum-v5", 7168),
    JobType("sac-pusher", "SAC Pusher-v5", 500),
    JobType("td3-pendulum", "TD3 Pendulum-v1", 600, threads=2),
    JobType("dqn-cartpole", "DQN CartPole-v1", 10_000, threads=1),
    JobType("a2c-double", "A2C InvertedDoublePendulum-v5", 5000, threads=1),
    JobType("ppo-remote", "PPO Reacher-v5 --wait-ms 5", 1024),
    JobType("ppo-workers", "PPO Walker2d-v5 --workers 2", 5120, threads=1),
    JobType("a2c-invaders", "A2C SpaceInvadersNoFrameskip-v4", 800),
)
ON_A_SIMULATOR = JobType("ppo-simulator", "PPO Reacher-v5 --wait-ms 10", 10_240)  # It takes two minutes.


def queue(mix: str, repeat: int) -> list[Job]:
    """Return a mix's jobs in order.

    "mixed" has three seeds of each type, shuffled anew for each repeat. "identical" has eight of one type,
    and offers nothing to gain. "waiting" has six that mostly wait on a simulator.
    """
    if mix == "waiting":
        return [Job(ON_A_SIMULATOR, seed) for seed in range(6)]
    if mix == "identical":
        return [Job(JOB_TYPES[3], seed) for seed in range(8)]
    jobs = [Job(job_type, seed) for job_type in JOB_TYPES for seed in range(3)]
    random.Random(repeat).shuffle(jobs)
    return jobs


def job_types_in(mix: str) -> list[JobType]:
    """Return each type of job that a mix has, once."""
    return sorted({job.job_type for job in queue(mix, 0)})


def reward_in(log: str) -> float:
    """Return the last reward that a job printed."""
    return float(re.findall(r"reward=(\S+)", log)[-1])
