"""What can be read of any object before it is parsed, even of a broken one."""

from rlsched.profiler.files.documents import Json

from ..placement.values import Identity


def identity_of(body: Json) -> Identity:
    fields = part_of(body, "metadata")
    return (
        str(fields.get("namespace") or "default"),
        str(fields.get("name") or ""),
        str(fields.get("uid") or ""),
    )


def version_of(body: Json) -> object:
    return part_of(body, "metadata").get("resourceVersion")


def part_of(body: Json, name: str) -> Json:
    part = body.get(name)
    return part if isinstance(part, dict) else {}
