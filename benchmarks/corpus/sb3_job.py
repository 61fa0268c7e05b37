"""One job of the corpus: a Stable-Baselines3 algorithm that trains until it is stopped.

It prints `steps=N` as rollouts end, at most every 20 ms, so that short slices can be measured.
"""

import argparse
import time
from functools import partial
from typing import Any

import gymnasium as gym
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack


class Simulator(gym.Wrapper[Any, Any, Any, Any]):
    """Blocks in each step, as an environment does that waits for a simulator on another machine."""

    def __init__(self, env: gym.Env[Any, Any], wait_s: float) -> None:
        super().__init__(env)
        self._wait_s = wait_s

    def step(self, action: Any) -> Any:
        time.sleep(self._wait_s)
        return super().step(action)


class PrintSteps(BaseCallback):
    _due = 0.0

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + 0.02
            print(f"steps={self.num_timesteps}")


def make_env(name: str, wait_ms: float) -> gym.Env[Any, Any]:
    env: gym.Env[Any, Any]
    if name.endswith("NoFrameskip-v4"):
        import ale_py

        gym.register_envs(ale_py)
        env = AtariWrapper(gym.make(name))
    else:
        env = gym.make(name)
    return Simulator(env, wait_ms / 1000) if wait_ms else env


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=["A2C", "DDPG", "DQN", "PPO", "SAC", "TD3"])
    parser.add_argument("env")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--envs", type=int, default=1)
    parser.add_argument("--subprocess", action="store_true")
    parser.add_argument("--wait-ms", type=float, default=0)
    parser.add_argument("--width", type=int, help="units in each of two hidden layers")
    parser.add_argument("--rollout", type=int, help="steps of each environment between updates")
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    makers: list[Any] = [partial(make_env, args.env, args.wait_ms)] * args.envs
    env: VecEnv = SubprocVecEnv(makers, "fork") if args.subprocess else DummyVecEnv(makers)
    images = args.env.endswith("NoFrameskip-v4")
    if images:
        env = VecFrameStack(env, 4)

    on_policy = args.algorithm in ("A2C", "PPO")
    settings: dict[str, Any] = {} if on_policy else {"learning_starts": 100, "buffer_size": 10_000}
    if args.rollout:
        settings["n_steps" if on_policy else "train_freq"] = args.rollout
    if args.width:
        settings["policy_kwargs"] = {"net_arch": [args.width] * 2}
    algorithm = getattr(sb3, args.algorithm)
    model = algorithm("CnnPolicy" if images else "MlpPolicy", env, seed=0, device="cpu", **settings)
    model.learn(10**9, callback=PrintSteps())


if __name__ == "__main__":
    main()
