"""CleanRL. A script's flags are its configuration, which it also writes to TensorBoard as a table."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from ..job_profile import Training
from .config import Settings, as_label
from .framework import Framework, Logged, Printed

_ALGORITHM = re.compile(r"(?<![a-z])(c51|ddpg|dqn|ppg|ppo|pqn|rainbow|rpo|sac|td3)(?![a-z])")


def _read_config(settings: Settings) -> Iterator[Training]:
    if "exp_name" in settings and "total_timesteps" in settings:
        yield _training(settings, str(settings.get("exp_name")))


def _read_command(argv: Sequence[str]) -> Training | None:
    scripts = (PurePath(word).name for word in argv[1:] if word.endswith(".py") or "cleanrl." in word)
    script = next(filter(_ALGORITHM.search, scripts), None)
    return _training(Settings.of_flags(argv), script) if script else None


def _training(settings: Settings, script: str) -> Training:
    named = _ALGORITHM.search(script)
    environments, rollout = settings.count("num_envs"), settings.count("num_steps")
    minibatches = settings.count("num_minibatches", "n_minibatch")
    if environments and rollout and minibatches:
        batch: int | None = max(1, environments * rollout // minibatches)
        updates, period = settings.count("update_epochs"), batch
    else:
        batch, updates, period = settings.count("batch_size"), 1, settings.count("train_frequency")
    return settings.training(
        framework="cleanrl",
        algorithm=named and named[1],
        environment=as_label(settings.get("env_id", "gym_id")),
        images="atari" in script or None,
        environments=environments or None,
        batch=batch or None,
        updates_per_step=updates / period if updates and period else None,
        buffer_size=settings.count("buffer_size"),
        total_steps=settings.count("total_timesteps"),
    )


FRAMEWORK = Framework(
    "cleanrl",
    printed=Printed(
        steps=re.compile(r"global_step=(\d+), episod"),
        reward=re.compile(r", episod(?:ic_return|e_reward)=\[? *(-?\d[\d.e+-]*)"),
    ),
    logged=Logged(
        reward=("charts/episodic_return", "charts/episode_reward"),
        step_tags=("charts/SPS", "charts/episodic_return", "charts/episode_reward"),
    ),
    rewards_are_episodes=True,
    read_config=_read_config,
    read_command=_read_command,
)
