"""An ordinary Stable-Baselines3 script. It knows nothing about rlsched."""

import argparse
import time
from typing import Any

import gymnasium as gym
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import LogEveryNTimesteps


class RemoteSimulator(gym.Wrapper[Any, Any, Any, Any]):
    """This wrapper stands in for a simulator on another machine: each step waits 6 ms for its answer."""

    def step(self, action: Any) -> Any:
        time.sleep(0.006)
        return super().step(action)


def main() -> None:
    """Train the algorithm that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=["A2C", "DQN", "PPO", "SAC", "TD3"])
    parser.add_argument("env", help="such as CartPole-v1")
    parser.add_argument("--threads", type=int, help="PyTorch's default is one for each core")
    parser.add_argument("--remote", action="store_true", help="wait for a simulator in each step")
    parser.add_argument("--log-interval", type=int, default=1, help="rollouts or episodes between reports")
    parser.add_argument("--log-steps", type=int, help="also report after every so many steps")
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lr", type=float, help="the learning rate; by default, the algorithm's own")
    args = parser.parse_args()

    if args.threads:
        torch.set_num_threads(args.threads)
    env = gym.make(args.env)
    if args.remote:
        env = RemoteSimulator(env)
    settings = {"learning_rate": args.lr} if args.lr else {}
    model = getattr(sb3, args.algorithm)(
        "MlpPolicy", env, verbose=1, seed=args.seed, device="cpu", **settings
    )
    callback = LogEveryNTimesteps(args.log_steps) if args.log_steps else None
    model.learn(args.steps, callback=callback, log_interval=args.log_interval)


if __name__ == "__main__":
    main()
