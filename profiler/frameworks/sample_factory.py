"""Sample Factory. Its `Samples` are steps. Its frames, and TensorBoard's axis, count skipped frames too."""

import re
from collections.abc import Iterator

from ..job_profile import Training
from .config import Settings, as_label
from .framework import Framework, Logged, Printed


def _read_config(settings: Settings) -> Iterator[Training]:
    if "algo" not in settings or "num_envs_per_worker" not in settings:
        return
    workers, batch = settings.count("num_workers") or 1, settings.count("batch_size") or 1024
    frames = (settings.get("summaries_use_frameskip") is not False and settings.count("env_frameskip")) or 1
    total_frames = settings.count("train_for_env_steps")
    yield settings.training(
        framework="sample-factory",
        algorithm="ppo" if settings.get("async_rl") is False else "appo",
        environment=as_label(settings.get("env")),
        environments=workers * (settings.count("num_envs_per_worker") or 2),
        workers=0 if settings.get("serial_mode") else workers,
        hidden=settings.sizes("encoder_mlp_layers"),
        batch=batch,
        updates_per_step=(settings.count("num_epochs") or 1) / batch,
        frames_per_step=frames if frames > 1 else None,
        total_steps=total_frames and total_frames // frames,
        uses_gpu=settings.get("device") == "gpu" or None,
    )


FRAMEWORK = Framework(
    "sample-factory",
    printed=Printed(
        steps=re.compile(r"\. Samples: (\d+)\. Policy"),
        reward=re.compile(r"Avg episode reward: \[\(0, '([^']+)'"),
    ),
    logged=Logged(reward=("reward/reward",), step_tags=("perf/_fps",)),
    marks={"Policy #0": "appo"},
    log_folders=(".summary/0",),
    config_file="c*g.json",  # config.json, or formerly cfg.json
    read_config=_read_config,
)
