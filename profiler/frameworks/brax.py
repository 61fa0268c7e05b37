"""Read Brax's progress, as its learner, its episode logger and MuJoCo Playground's script print it."""

import re

from .framework import Framework, OutputPatterns

FRAMEWORK = Framework(
    "brax",
    output=OutputPatterns(
        marker=re.compile(r"\[\d+\] eval/\w+=| Steps Env: \d+ Log: |^\d+: reward=", re.MULTILINE),
        steps=re.compile(
            r"(?:\[| Steps Env: |^)(\d+)(?:\] (?:eval|episode|training)/| Log: |: reward=)", re.MULTILINE
        ),
        elapsed=re.compile(r"^I\d{4} (\d\d:\d\d:\d\d\.\d+) ", re.MULTILINE),
        reward=re.compile(r"(?:eval/episode_reward|^\d+: reward)=(-?\d[\d.e+-]*)", re.MULTILINE),
    ),
)
