"""Stable-Baselines3. It has no configuration file."""

import re

from .framework import Framework, Logged, Printed

FRAMEWORK = Framework(
    "stable-baselines3",
    printed=Printed(
        steps=re.compile(r"\| +total[_ ]timesteps +\| +(\d+) +\|"),
        reward=re.compile(r"ep_rew_mean +\| +(\S+)"),
        learning=re.compile(r"\| +train/ +\|"),
        elapsed=re.compile(r"time_elapsed +\| +(\d+)"),
    ),
    logged=Logged(
        steps=("time/total_timesteps", "time/total timesteps"),
        seconds=("time/time_elapsed",),
        reward=("rollout/ep_rew_mean",),
        step_tags=("time/fps",),
    ),
    marks={
        "clip_range": "ppo",
        "exploration_rate": "dqn",
        "ent_coef": "sac",
        "actor_loss": "td3",
        "policy_loss": "a2c",
    },
)
