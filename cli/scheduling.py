"""The commands `place`, `serve`, `agent` and `scheduler-config` try out and run rlsched on a cluster."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from .options import AsJson, ClusterFiles, Kubeconfig, ModelFile, SettingsFile, load_model
from .terminal import print_json, print_line


def place(
    files: Annotated[
        list[Path],
        Option(
            "--filename", "-f", metavar="FILE", help="Pods, Jobs, RayJobs and their like, and JobProfiles."
        ),
    ],
    cluster: ClusterFiles = None,
    kubeconfig: Kubeconfig = None,
    model: ModelFile = None,
    settings: SettingsFile = None,
    as_json: AsJson = False,
) -> None:
    """Show where each pod would go, and why. Nothing is bound."""
    from rlsched import scheduler

    placements = scheduler.place(
        *files, cluster=cluster or None, kubeconfig=kubeconfig, model=load_model(model), settings=settings
    )
    placed = [placement for placement in placements if placement.node is not None]
    if as_json:
        print_json({"placements": [asdict(placement) for placement in placements]})
    else:
        for placement in placements:
            print_line(f"{placement.namespace}/{placement.pod} -> {placement.node or 'NOT PLACED'}")
            for reason in placement.reasons:
                print_line(f"    {reason}")
        print_line(f"{len(placed)} of {len(placements)} pods placed")
    raise Exit(0 if len(placed) == len(placements) else 1)


def serve(
    cluster: ClusterFiles = None,
    kubeconfig: Kubeconfig = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port to listen on.")] = 8000,
    extender_port: Annotated[
        int | None,
        Option(
            min=0, max=65535, metavar="N", help="Serve kube-scheduler's calls only on this port, on loopback."
        ),
    ] = None,
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="Holds the bearer token that REST asks for.")
    ] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="A certificate for --port, in PEM.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's key.")] = None,
    webhook_port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="Serve the admission webhook for new pods here."),
    ] = None,
    webhook_tls: Annotated[
        Path | None, Option(metavar="FOLDER", help="Holds the webhook's tls.crt and tls.key.")
    ] = None,
    lease: Annotated[
        str | None,
        Option(metavar="NAMESPACE/NAME", help="Act only while this host's kube-scheduler holds this Lease."),
    ] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="Bind nothing: record where other schedulers' pods would have gone.")
    ] = False,
    model: ModelFile = None,
    settings: SettingsFile = None,
) -> None:
    """Run the kube-scheduler extender and the REST service."""
    from rlsched.scheduler.service import server

    _log_to_terminal()
    listeners = server.Listeners(
        host, port, extender_port, token_file, tls_cert, tls_key, webhook_port, webhook_tls
    )
    server.serve(listeners, cluster, kubeconfig, model=model, settings=settings, lease=lease, shadow=shadow)


def agent(
    node: Annotated[str, Option(metavar="NAME", help="The Node that this machine is.")],
    kubeconfig: Kubeconfig = None,
    host: Annotated[str, Option(help="The address that serves metrics.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port that serves metrics.")] = 9464,
    cgroup_root: Annotated[Path, Option(metavar="FOLDER", help="The host's cgroup mount.")] = Path(
        "/sys/fs/cgroup"
    ),
    pod_logs: Annotated[Path, Option(metavar="FOLDER", help="The kubelet's pod logs.")] = Path(
        "/var/log/pods"
    ),
    interval: Annotated[float, Option(metavar="SECONDS", help="The time between readings.")] = 10,
    window: Annotated[float, Option(metavar="SECONDS", help="The length of an observation.")] = 300,
    kubelet_account: Annotated[
        str | None,
        Option(
            metavar="NAME",
            envvar="RLSCHED_KUBELET_ACCOUNT",
            help="Ask the kubelet for its Topology Manager policy, as this service account.",
        ),
    ] = None,
) -> None:
    """Report what this node's pods really use, and how fast they run."""
    from rlsched.profiler.agent.run import run_agent

    _log_to_terminal()
    run_agent(
        node,
        kubeconfig,
        (host, port),
        cgroup_root=cgroup_root,
        pod_logs=pod_logs,
        interval_s=interval,
        window_s=window,
        kubelet_account=kubelet_account,
    )


def _log_to_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)


def scheduler_config(
    url: Annotated[
        str, Option("--url", metavar="URL", help="The service's root, such as http://127.0.0.1:8000.")
    ],
    kubeconfig: Annotated[
        Path | None, Option(metavar="FILE", help="For kube-scheduler to use. Leave it out inside a pod.")
    ] = None,
) -> None:
    """Print the KubeSchedulerConfiguration for an extender."""
    import yaml

    from rlsched.scheduler.kube_scheduler_config import scheduler_configuration

    configuration = scheduler_configuration(url, kubeconfig)
    print(yaml.safe_dump(configuration, sort_keys=False), end="")
