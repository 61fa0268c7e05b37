"""Define `rlsched submit`, which runs a sweep on a cluster."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rlsched.common.errors import InputError

from .options import (
    DEFAULT_FOLDER,
    Grid,
    JobCommand,
    Kubeconfig,
    StepsRegex,
    SweepFolder,
    folder_option,
    parse_memory,
)
from .terminal import print_line


def submit(
    command: JobCommand = None,
    image: Annotated[
        str | None, Option("--image", metavar="IMAGE", help="The container image that has your code.")
    ] = None,
    template: Annotated[
        Path | None,
        Option("--filename", "-f", metavar="JOB", help="A Job to copy, for volumes, secrets and the rest."),
    ] = None,
    grid: Grid = None,
    cpu: Annotated[str | None, Option(metavar="N", help="Each job's CPU request.")] = None,
    memory: Annotated[str | None, Option(metavar="QUANTITY", help="Each job's memory request.")] = None,
    gpus: Annotated[int | None, Option(metavar="N", min=0, max=1024, help="Each job's NVIDIA GPUs.")] = None,
    retries: Annotated[
        int | None,
        Option(metavar="N", min=0, max=10**6, help="How many more times to try a job that fails."),
    ] = None,
    steps_regex: StepsRegex = None,
    folder: SweepFolder = DEFAULT_FOLDER,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", metavar="NS", help="By default, that of the kubeconfig.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    again: Annotated[
        bool, Option("--again", help="Start these jobs afresh, even those that are done.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the Jobs as YAML. No cluster is needed.")
    ] = False,
) -> None:
    """Run a sweep on a cluster, as plain Jobs that survive an eviction.

    Jobs that have succeeded or are under way are not made again.
    """
    from rlsched.common.files.yaml_dialect import to_yaml
    from rlsched.sweep import submit as submitting
    from rlsched.sweep.cluster_jobs import JobOptions

    if cpu is not None:
        _check_cpu(cpu)
    if memory is not None:
        parse_memory(memory)
    options = JobOptions(template, image, cpu, memory, gpus, retries, steps_regex)
    jobs = submitting.jobs_of(command or (), grid or (), options, folder, namespace)
    if dry_run:
        print(to_yaml(*(job.manifest for job in jobs)), end="")
        return
    counts = submitting.submit(jobs, folder, kubeconfig, again=again)
    tally = {"made": counts.created, "under way": counts.under_way, "done": counts.done}
    print_line(
        f"Jobs in the namespace {counts.namespace}: "
        + ", ".join(f"{count:,} {state}" for state, count in tally.items() if count)
        + "."
    )
    where = folder_option(folder)
    print_line("A process in the background saves each result as soon as its job ends.")
    print_line(f"`rlsched status{where}` shows them, and `rlsched stop{where}` ends them.")


def _check_cpu(text: str) -> None:
    from rlsched.common.objects.quantity import parse_quantity

    try:
        cores = parse_quantity(text)
    except ValueError as error:
        raise InputError(f"--cpu: {error}") from None
    if cores * 1000 < 1:
        raise InputError(f"--cpu: expected at least 1m, such as 500m or 2, found {text[:40]}")
