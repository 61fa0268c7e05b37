"""RLlib's PPO under Tune, as its documentation starts it, on the `old` or the `new` API stack."""

import os
import sys
from pathlib import Path

os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=128 * 2**20)
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=1).training(num_epochs=2)
if sys.argv[1] == "old":
    config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    config.training(train_batch_size=1000)
else:
    config.training(train_batch_size_per_learner=1000)
tune.Tuner("PPO", param_space=config, run_config=tune.RunConfig(storage_path=str(Path.cwd()))).fit()
