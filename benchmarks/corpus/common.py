"""What the corpus's jobs share: their environments, their options, and how they report."""

import argparse
import time
from collections.abc import Iterable
from typing import Any

import gymnasium as gym

Env = gym.Env[Any, Any]


class Simulator(gym.Wrapper[Any, Any, Any, Any]):
    """Blocks in each step, as an environment does that waits for a simulator on another machine."""

    def __init__(self, env: Env, wait_s: float) -> None:
        super().__init__(env)
        self._wait_s = wait_s

    def step(self, action: Any) -> Any:
        time.sleep(self._wait_s)
        return super().step(action)


def is_atari(name: str) -> bool:
    return name.endswith("NoFrameskip-v4")


def make_env(name: str, wait_ms: float = 0) -> Env:
    env: Env
    if is_atari(name):
        import ale_py
        from stable_baselines3.common.atari_wrappers import AtariWrapper

        gym.register_envs(ale_py)
        env = AtariWrapper(gym.make(name))
    else:
        env = gym.make(name)
    return Simulator(env, wait_ms / 1000) if wait_ms else env


def job_parser(description: str | None, algorithms: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("algorithm", choices=list(algorithms))
    parser.add_argument("env")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--envs", type=int, default=1)
    parser.add_argument("--wait-ms", type=float, default=0, help="spent waiting for a simulator in each step")
    parser.add_argument("--width", type=int, help="units in each of two hidden layers")
    parser.add_argument("--rollout", type=int, help="steps of each environment between updates")
    parser.add_argument("--batch", type=int, help="samples in each gradient step")
    return parser


class Progress:
    """Prints `steps=N` at most every 20 ms, so that short slices can be measured."""

    def __init__(self) -> None:
        self._due = 0.0

    def report(self, steps: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + 0.02
            print(f"steps={steps}")


def report_all(amounts: Iterable[int]) -> None:
    progress, total = Progress(), 0
    for steps in amounts:
        total += steps
        progress.report(total)
