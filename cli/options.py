"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from rlsched.predictor import Model

AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
ModelFile = Annotated[Path | None, Option("--model", metavar="FILE", help="A model that `train` wrote.")]
ClusterFile = Annotated[
    Path | None,
    Option("--cluster", metavar="FILE", help="What `kubectl get nodes,pods,jobprofiles -A -o yaml` prints."),
]
Kubeconfig = Annotated[
    Path | None, Option("--kubeconfig", metavar="FILE", help="A live cluster's kubeconfig.")
]
SettingsFile = Annotated[
    Path | None, Option("--settings", metavar="FILE", help="Link rates, caps on floors, and time-outs.")
]


def load_model(path: Path | None) -> "Model | None":
    from rlsched.predictor import Model

    return Model.load(path) if path else None
