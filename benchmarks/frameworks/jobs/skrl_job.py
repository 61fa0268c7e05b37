"""Train skrl's cross-entropy method on CartPole. It prints a bar, and logs its reward to TensorBoard."""

import sys

import gymnasium
import torch
from skrl.agents.torch.cem import CEM
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.models.torch import CategoricalMixin, Model
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed

set_seed(int(sys.argv[1]))
env = wrap_env(gymnasium.make("CartPole-v1"))
spaces = {"observation_space": env.observation_space, "action_space": env.action_space, "device": "cpu"}


class Policy(CategoricalMixin, Model):
    def __init__(self):
        Model.__init__(self, **spaces)
        CategoricalMixin.__init__(self)
        self.layer = torch.nn.Linear(self.num_observations, self.num_actions)

    def compute(self, inputs, role):
        return self.layer(inputs["observations"]), {}


memory = RandomMemory(memory_size=500, device="cpu")
agent = CEM(models={"policy": Policy()}, memory=memory, cfg={"rollouts": 500}, **spaces)
SequentialTrainer(env=env, agents=agent, cfg={"timesteps": 4000, "headless": True}).train()
