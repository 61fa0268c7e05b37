"""Train rsl_rl's PPO to keep a point at the origin."""

import sys

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict


class Points(VecEnv):
    num_envs = 32
    num_actions = 2
    max_episode_length = 20
    device = "cpu"
    cfg = None

    def __init__(self):
        self.episode_length_buf = torch.zeros(self.num_envs)
        self.places = torch.randn(self.num_envs, 2)

    def get_observations(self):
        return TensorDict({"policy": self.places}, [self.num_envs])

    def step(self, actions):
        self.episode_length_buf += 1
        dones = self.episode_length_buf % self.max_episode_length == 0
        self.places = torch.where(dones[:, None], torch.randn_like(actions), self.places + actions / 5)
        return self.get_observations(), -self.places.norm(dim=1), dones, {}


torch.manual_seed(int(sys.argv[1]))
network = {"class_name": "MLPModel", "hidden_dims": [32]}
settings = {
    "num_steps_per_env": 24,
    "save_interval": 1000,
    "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
    "algorithm": {"class_name": "PPO"},
    "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
    "critic": network,
}
OnPolicyRunner(Points(), settings, f"rsl-{sys.argv[1]}").learn(30)
