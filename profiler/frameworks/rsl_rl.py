"""Read the progress of rsl_rl, with which Isaac Lab and legged_gym train."""

import re

from .framework import Framework, OutputPatterns

FRAMEWORK = Framework(
    "rsl-rl",
    output=OutputPatterns(
        marker=re.compile(r" Learning iteration \d+/\d+ "),
        steps=re.compile(r" Total (?:time)?steps: (\d+)"),
        reward=re.compile(r" Mean (?:total )?reward: (\S+)"),
        elapsed=re.compile(r" (?:Time elapsed|Total time): ((?:\d{1,5}:){0,2}\d+\.?\d*)"),
        step_time=re.compile(r" Iteration time: (\d+\.?\d*)s"),
    ),
)
