"""The commands `predict`, `train` and `evaluate` use, fit and test the model of retention."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rlsched.common.errors import InputError
from rlsched.common.files.disk import check_writable
from rlsched.common.formatting import show_bytes, show_rate

from .options import AsJson, ModelFile, load_model, parse_memory
from .terminal import print_json, print_line, print_table

Corpora = Annotated[
    list[Path] | None,
    Argument(
        metavar="[CORPUS]...", help="What `calibrate` wrote. With none, the corpus that ships with rlsched."
    ),
]


def predict(
    files: Annotated[list[Path], Argument(metavar="PROFILE_FILE...", help="Name one twice for two copies.")],
    cpus: Annotated[
        float, Option(metavar="N", help="The node's hardware threads, as Kubernetes counts them.")
    ],
    threads_per_core: Annotated[
        float | None,
        Option(
            metavar="N",
            help="How many of those share a core.",
            show_default="1, or as where a job was profiled",
        ),
    ] = None,
    memory: Annotated[
        str | None,
        Option(metavar="QUANTITY", help="The node's memory, such as 256Gi, to see if the jobs fit."),
    ] = None,
    model: ModelFile = None,
    as_json: AsJson = False,
) -> None:
    """Predict how fast these jobs would run together on one node, with equal CPU requests."""
    from rlsched.predictor.model import ModelPredictor
    from rlsched.predictor.report import NamedProfile, memory_needed_bytes, predict_jobs
    from rlsched.profiler import read_profiles

    memory_bytes = None if memory is None else parse_memory(memory)
    profiles = list(map(NamedProfile.of, read_profiles(*files)))
    jobs = predict_jobs(profiles, cpus, threads_per_core, ModelPredictor(load_model(model)))
    needed_bytes = memory_needed_bytes(profiles)
    fits = None if memory_bytes is None else needed_bytes <= memory_bytes
    if as_json:
        print_json(
            {"jobs": [asdict(job) for job in jobs], "memory_bytes": needed_bytes, "fits_in_memory": fits}
        )
        return
    rows = []
    for job in jobs:
        interval = f"{job.low:.2f} to {job.high:.2f}"
        basis = f"{job.basis}, extrapolated" if job.extrapolated else job.basis
        rows.append((job.name, f"{job.retention:.2f}", interval, show_rate(job.steps_per_s), basis))
    print_table(("job", "retention", "90% interval", "steps/s", "basis"), rows)
    node_yield = sum(job.retention for job in jobs)
    print_line(f"Together they do {node_yield:.2f} jobs' worth of work on {cpus:g} CPUs.")
    needs = f"They need {show_bytes(needed_bytes)} of memory"
    if memory_bytes is None:
        print_line(f"{needs}.")
    elif fits:
        print_line(f"{needs}, and fit in {show_bytes(memory_bytes)}.")
    else:
        print_line(
            f"{needs}, and do not fit in {show_bytes(memory_bytes)}, so they cannot run at these speeds."
        )


def train(
    corpora: Corpora = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Where to write the model.")
    ] = None,
    with_shipped: Annotated[bool, Option("--with-shipped", help="Add the shipped corpus to these.")] = False,
    kubeconfig: Annotated[
        Path | None, Option(metavar="FILE", help="Learn from what this cluster's agents observed too.")
    ] = None,
    dump: Annotated[
        Path | None,
        Option(
            "--observations",
            metavar="FILE",
            help="Learn from the output of `kubectl get observationlogs,jobprofiles -A -o yaml`.",
        ),
    ] = None,
    adopt: Annotated[
        bool, Option("--adopt", help="Have the cluster use the new model, if it predicts unseen jobs better.")
    ] = False,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="The model to beat, if `serve` was given one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on what `calibrate -f` has measured, and on what a cluster's agents have seen."""
    from rlsched import predictor
    from rlsched.predictor.measured.corpus_file import is_corpus

    if output is None and not adopt:
        raise InputError(
            "--output: missing: say where to write the model, as in `-o model.ubj`, or use --adopt"
        )
    if model and not adopt:
        raise InputError("--model goes with --adopt")
    if output:
        check_writable(output)
        if output.is_file() and is_corpus(output):
            raise InputError(f"{output}: is a corpus; write the model to another file")
    corpora = corpora or []
    observations = 0
    verdict = None
    if kubeconfig or dump or adopt:
        from rlsched.scheduler.adoption import learn

        result = learn(corpora, with_shipped, dump, kubeconfig, adopt=adopt, served=load_model(model))
        trained, observations, verdict = result
    else:
        trained = predictor.train(*corpora, with_shipped=with_shipped)
    if output:
        trained.save(output)
    if as_json:
        comparison = asdict(verdict) if verdict else {}
        adopted = comparison.pop("is_better", False)
        print_json({"observations": observations, "adopted": adopted, "contest": comparison or None})
        return
    if observations:
        print_line(f"Learned from {observations} observations")
    if verdict:
        outcome = "Adopted" if verdict.is_better else "Not adopted"
        print_line(f"{outcome}: {verdict.reason}")
    if output:
        print_line(f"Wrote {output}")


def evaluate(
    corpora: Corpora = None,
    model: Annotated[
        Path | None,
        Option(metavar="FILE", help="Judge this model, on the jobs that it was not trained on."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Report how wrong the model's predictions are, on jobs that it was not trained on."""
    from rlsched import predictor

    corpora = corpora or []
    report = predictor.evaluate(*corpora, model=load_model(model))
    if as_json:
        print_json(report)
        return
    how = "that the model never saw" if model else "each left out of training in turn"
    for resource, part in report.items():
        if part:
            print_line(
                f"Sharing the {resource.upper()}: {part['rows']} retentions of {part['jobs']} jobs {how}\n"
            )
            _print_errors(part)
    if report["gpu"] and (larger := report["gpu"]["larger_groups"]):
        print_line(
            f"\nThree or more on the GPU: {larger['rows']} retentions, by a model that never saw their jobs\n"
        )
        _print_errors(larger)


def _print_errors(report: dict[str, Any]) -> None:
    """Print the CPU or GPU part of an evaluation: errors by predictor, coverage, and errors by job."""
    errors = {**report["mean_absolute_error"], "noise_floor": report.get("noise_floor")}
    print_table(
        ("predictor", "mean absolute error"),
        ((name.replace("_", " "), f"{error:.3f}") for name, error in errors.items() if error is not None),
    )
    print_line(
        f"\nThe 90% intervals cover {report['interval_coverage']:.0%},"
        f" with a mean width of {report['interval_mean_width']:.2f}.\n"
    )
    print_table(
        ("job", "rows", "model", "fair share"),
        (
            (job["name"], str(job["rows"]), f"{job['model']:.3f}", f"{job['fair_share']:.3f}")
            for job in report["by_job"]
        ),
    )
