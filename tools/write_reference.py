"""Write the manual's reference of commands, settings and chart values from their source."""

import re
from collections.abc import Iterator
from pathlib import Path

import typer
import yaml
from typer.core import TyperGroup, TyperOption

from rlsched.cli.app import app
from rlsched.scheduler.placement.settings import Settings

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs" / "reference.md"


def commands() -> Iterator[str]:
    """Yield the lines that describe each command and its options."""
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    for name, command in group.commands.items():
        arguments = [str(each.metavar) for each in command.params if not isinstance(each, TyperOption)]
        yield from (f"### {name}", "", f"`{' '.join(['rlsched', name, '[OPTIONS]', *arguments])}`", "")
        yield from (" ".join((command.help or "").split()), "")
        yield from ("| option | what it does | default |", "|---|---|---|")
        for option in command.params:
            if isinstance(option, TyperOption):
                spellings = ", ".join(f"`{each}`" for each in (*option.opts, *option.secondary_opts))
                value = f" {option.metavar}" if option.metavar else ""
                yield f"| {spellings}{value} | {option.help} | {_default_of(option)} |"
        yield ""


def _default_of(option: TyperOption) -> str:
    if isinstance(option.show_default, str):
        return option.show_default
    if option.required:
        return "required"
    if option.is_flag:
        return "on" if option.default else ""
    return "" if option.default is None else str(option.default)


def settings() -> Iterator[str]:
    """Yield the lines of the table of settings."""
    yield from ("| key | default | meaning |", "|---|---|---|")
    defaults = Settings().model_dump(mode="json", by_alias=True)
    for (key, default), field in zip(defaults.items(), Settings.model_fields.values(), strict=True):
        shown = yaml.safe_dump([default], default_flow_style=True, sort_keys=False, width=1000).strip()[1:-1]
        yield f"| `{key}` | `{re.sub(r'[.]0(?![0-9])', '', shown)}` | {field.description} |"
    yield ""


def values() -> Iterator[str]:
    """Yield the chart's values with their comments, as a code block."""
    yield "```yaml"
    yield from (ROOT / "manifests" / "rlsched" / "values.yaml").read_text().splitlines()
    yield from ("```", "")


def updated(page: str) -> str:
    """Return the page, with each part that is marked by a function's name written anew."""
    for part in (commands, settings, values):
        before, mark, rest = page.partition(f"<!-- {part.__name__} -->\n")
        page = before + mark + "\n".join(["", *part(), rest[rest.index("<!-- end -->") :]])
    return page


if __name__ == "__main__":
    REFERENCE.write_text(updated(REFERENCE.read_text()))
