"""The command that makes a profile without running the job: `estimate`."""

from typing import Annotated

from typer import Option

from rlsched.profiler.errors import InputError

from .profiles import ProfileFile, ProfileName, deliver, name_for

_USUAL = "the algorithm's usual"


def estimate(
    output: ProfileFile,
    algorithm: Annotated[str, Option(help="a2c, appo, cem, ddpg, dqn, es, impala, ppo, sac or td3.")],
    environment_kind: Annotated[str, Option(help="classic, mujoco or atari.")],
    name: ProfileName = None,
    framework: Annotated[
        str, Option(help="Or rllib, or any other for a loop of your own.")
    ] = "stable-baselines3",
    environments: Annotated[int, Option(help="How many are stepped together.")] = 1,
    workers: Annotated[int, Option(help="Processes that step them; 0 if the learner's own does.")] = 0,
    simulator_wait: Annotated[float, Option(metavar="SECONDS", help="In each step of each environment.")] = 0,
    hidden: Annotated[
        str | None, Option(metavar="N,N", help="The dense layers.", show_default=_USUAL)
    ] = None,
    batch: Annotated[int | None, Option(help="Samples in a gradient step.", show_default=_USUAL)] = None,
    updates_per_step: Annotated[
        float | None, Option(help="Gradient steps for each environment step.", show_default=_USUAL)
    ] = None,
    buffer_size: Annotated[int | None, Option(help="Transitions in the full replay buffer.")] = None,
    threads: Annotated[int, Option(help="The learner's threads.")] = 1,
    passive: Annotated[bool, Option("--passive", help="It runs with OMP_WAIT_POLICY=PASSIVE.")] = False,
) -> None:
    """Write a JobProfile for a job that has never run, from its settings."""
    from rlsched.predictor import estimate_profile

    try:
        layers = (
            None if hidden is None else [int(size) for size in hidden.strip("[]()").replace(",", " ").split()]
        )
    except ValueError:
        raise InputError(f"--hidden: expected sizes such as 256,256, found {hidden!r}") from None
    profile = estimate_profile(
        name_for(output, name),
        algorithm=algorithm,
        environment_kind=environment_kind,
        framework=framework,
        environments=environments,
        workers=workers,
        simulator_wait_s=simulator_wait,
        hidden=layers,
        batch=batch,
        updates_per_step=updates_per_step,
        buffer_size=buffer_size,
        threads=threads,
        passive=passive,
    )
    deliver(profile, output)
