"""The queues. No job is in the predictor's corpus. Each takes 10 to 16 s alone, a third of it to start."""

import random
import re
import sys
from typing import NamedTuple

STEPS = r"steps=(\d+)"
ENDLESS = 10**6  # steps


class Kind(NamedTuple):
    name: str
    arguments: str
    steps: int
    threads: int | None = None  # that its code fixes; None leaves PyTorch's default

    def argv(self, seed: int = 0, threads: int | None = None, steps: int | None = None) -> list[str]:
        fixed = ["--threads", str(count)] if (count := threads or self.threads) else []
        own = [*self.arguments.split(), *fixed, "--steps", str(steps or self.steps), "--seed", str(seed)]
        return [sys.executable, "-m", "benchmarks.sweep.job", *own]


class Job(NamedTuple):
    kind: Kind
    seed: int

    @property
    def name(self) -> str:
        return f"{self.kind.name}-{self.seed}"


KINDS = (
    Kind("ppo-pendulum", "PPO InvertedPendulum-v5", 7168),
    Kind("sac-pusher", "SAC Pusher-v5", 500),
    Kind("td3-pendulum", "TD3 Pendulum-v1", 600, threads=2),
    Kind("dqn-cartpole", "DQN CartPole-v1", 10_000, threads=1),
    Kind("a2c-double", "A2C InvertedDoublePendulum-v5", 5000, threads=1),
    Kind("ppo-remote", "PPO Reacher-v5 --wait-ms 5", 1024),
    Kind("ppo-workers", "PPO Walker2d-v5 --workers 2", 5120, threads=1),
    Kind("a2c-invaders", "A2C SpaceInvadersNoFrameskip-v4", 800),
)


def queue(mix: str, repeat: int) -> list[Job]:
    """In the lab's, three seeds of each kind, shuffled anew for each repeat. `same` should show no gain."""
    if mix == "same":
        return [Job(KINDS[3], seed) for seed in range(8)]
    jobs = [Job(kind, seed) for kind in KINDS for seed in range(3)]
    random.Random(repeat).shuffle(jobs)
    return jobs


def reward_in(log: str) -> float:
    return float(re.findall(r"reward=(\S+)", log)[-1])
