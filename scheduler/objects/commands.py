"""Read pods as commands to run on this machine."""

import re
from collections.abc import Iterable, Mapping, Sequence

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import Document, StrPath, read_documents
from rlsched.profiler.job import Command
from rlsched.profiler.logs.output import compile_steps_regex
from rlsched.profiler.schema import check_name

from .annotations import STEPS_REGEX
from .workloads import Workload, read_workloads

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def read_commands(paths: Iterable[StrPath], steps_regex: str | None) -> list[Command]:
    """One command for each workload, from its first container. `steps_regex` serves those that name none."""
    return commands_in(read_documents(paths), steps_regex)


def commands_in(documents: Sequence[Document], steps_regex: str | None) -> list[Command]:
    if steps_regex is not None:
        compile_steps_regex(steps_regex)
    commands: dict[str, Command] = {}
    for workload in read_workloads(documents):
        if workload.pod_names:
            command = _command(workload, steps_regex)
            if commands.setdefault(command.name, command) is not command:
                raise InputError(f"{workload.where}metadata.name: two jobs are named {command.name}")
    if not commands:
        raise InputError("the input holds no Pod, Job or Deployment to run")
    return list(commands.values())


def _command(workload: Workload, steps_regex: str | None) -> Command:
    container = workload.template.spec.containers[0]
    where = f"{workload.where}spec.containers[0]"
    if not container.command:
        raise InputError(f"{where}.command: missing, and the image's entrypoint cannot be run here")
    env: dict[str, str] = {}
    for variable in container.env:
        if variable.value_from:
            raise InputError(f"{where}.env: {variable.name} uses valueFrom, which only a cluster can resolve")
        env[variable.name] = _expand(variable.value, env)
    steps_regex = workload.template.metadata.annotations.get(STEPS_REGEX, steps_regex)
    try:
        name = check_name(workload.pod_names[0])
        if steps_regex is not None:
            compile_steps_regex(steps_regex)
    except InputError as error:
        raise InputError(f"{workload.where}metadata: {error}") from None
    argv = tuple(_expand(word, env) for word in container.command + container.args)
    return Command(name, argv, steps_regex, env, container.working_dir)


def _expand(text: str, env: Mapping[str, str]) -> str:
    """As the kubelet does: $(NAME) takes a variable set before it, and $$ is one dollar sign."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else env.get(match[1], match[0]), text)
