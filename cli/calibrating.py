"""The command `calibrate` measures jobs in groups: built-in ones for a correction, or the user's own."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Option

from rlsched.common.errors import InputError
from rlsched.common.files.disk import check_writable, is_stream

from .options import ModelFile, StartupTimeout, StepsRegex, load_model
from .terminal import print_line, print_table, progress_bar


def calibrate(
    files: Annotated[
        list[Path] | None,
        Option("--filename", "-f", metavar="FILE", help="Your own Pods or Jobs, to build a corpus of."),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="With -f, the corpus to begin or resume. Without, a CorrectionLog for `kubectl apply`.",
        ),
    ] = None,
    groups: Annotated[
        int | None,
        Option(min=0, help="How many groups the corpus should have at this size.", show_default="100"),
    ] = None,
    cpus: Annotated[int | None, Option(min=1, help="The node's size.", show_default="every CPU")] = None,
    rounds: Annotated[
        int | None,
        Option(
            min=1,
            help="How many times each group is measured. More rounds give less noise.",
            show_default="12",
        ),
    ] = None,
    steps_regex: StepsRegex = None,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", help="How long to measure each job alone.", show_default="60")
    ] = None,
    startup_timeout: StartupTimeout = None,
    seed: Annotated[int | None, Option(help="The seed for drawing the groups.", show_default="0")] = None,
    model: ModelFile = None,
) -> None:
    """Measure this machine for up to ten minutes, to correct predictions for it.

    With -f, measure groups of your own jobs instead, to train a model on.
    """
    if not files:
        for_corpus = (groups, cpus, rounds, steps_regex, duration, startup_timeout, seed)
        if any(value is not None for value in for_corpus):
            raise InputError(
                "without -f, calibrate measures this machine, and takes only --output and --model"
            )
        _calibrate_machine(output, model)
        return
    if output is None:
        raise InputError("--output: missing: say where to write the corpus, as in `-o corpus.jsonl`")
    if model:
        raise InputError("--model does not go with -f, since a corpus holds no predictions")

    from rlsched.predictor.measured import calibration
    from rlsched.profiler.jobs.manifests import read_commands

    commands = read_commands(files, steps_regex)
    with progress_bar() as on_progress:
        corpus = calibration.calibrate(
            commands,
            output,
            groups=100 if groups is None else groups,
            cpus=cpus,
            rounds=rounds or 12,
            profile_duration_s=60 if duration is None else duration,
            startup_timeout_s=startup_timeout,
            seed=seed or 0,
            on_progress=on_progress,
        )
    print_line(f"{output} holds {len(corpus.jobs)} jobs and {len(corpus.groups)} groups")


def _calibrate_machine(output: Path | None, model: Path | None) -> None:
    """Measure with built-in jobs: in cgroups for a cluster, and otherwise as `run` starts jobs."""
    from rlsched.common.files.disk import write_atomically
    from rlsched.common.files.yaml_dialect import to_yaml
    from rlsched.predictor.correction.calibration import calibrate_machine
    from rlsched.predictor.correction.corrector import Corrector
    from rlsched.predictor.correction.local import prepare_log, save_log
    from rlsched.predictor.measured.corpus_file import is_corpus
    from rlsched.predictor.model import ModelPredictor
    from rlsched.profiler.system.cgroups import find_cpu_cgroups
    from rlsched.profiler.system.machine import local_node

    corrector = Corrector(ModelPredictor(load_model(model)))
    node_type = local_node().processor.node_type
    if output and output.is_file() and is_corpus(output):
        raise InputError(f"{output}: is a corpus: give its jobs with -f to add to it")
    check_writable(output or prepare_log(corrector, node_type))
    with progress_bar() as on_progress:
        measured = calibrate_machine(corrector, find_cpu_cgroups() if output else None, on_progress)

    by_size = defaultdict(list)
    for each in measured:
        by_size[each.kind, each.jobs].append(each)
    rows = (
        (
            kind,
            str(jobs),
            f"{fmean(each.prediction.on_cpus for each in own):.2f}",
            f"{fmean(each.retention for each in own):.2f}",
        )
        for (kind, jobs), own in sorted(by_size.items())
    )
    if output:
        write_atomically(output, to_yaml(corrector.as_object(node_type, "-calibration")).encode())
        closing = (
            f"Wrote {output}. Once it is applied, it corrects predictions for nodes of type {node_type}."
        )
    else:
        closing = f"Wrote {save_log(corrector, node_type)}. `rlsched run` now corrects its predictions by it."
    if not (output and is_stream(output)):  # which must hold nothing but the object
        print_table(("job", "jobs at once", "predicted retention", "measured"), rows)
        print_line(closing)
