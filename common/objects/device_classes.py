"""Read which extended resource a DeviceClass serves, so that no node need list it."""

from ..files.schema import Schema

DEVICE_CLASSES_PATH = "/apis/resource.k8s.io/v1/deviceclasses"
# Every DeviceClass also serves the resource that is named by this and its own name.
IMPLICIT_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"


class _Spec(Schema):
    extended_resource_name: str = ""


class _DeviceClassObject(Schema):
    spec: _Spec = _Spec()


def parse_device_class(body: object, where: str) -> str | None:
    """Return the name of the resource, if there is one, or raise an InputError that starts with `where`."""
    return _DeviceClassObject.parse(body, where).spec.extended_resource_name or None
