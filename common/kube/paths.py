"""Build the API server's paths for objects whose names come from users."""

from urllib.parse import quote

from ..objects.values import ObjectKey


def collection_path(api: str, plural: str, namespace: str) -> str:
    """Return the path of a namespace's objects. `api` is that of their version, such as /api/v1."""
    return f"{api}/namespaces/{quote(namespace, safe='')}/{plural}"


def object_path(api: str, plural: str, namespace: str, name: str) -> str:
    """Return the path of a namespaced object."""
    return f"{collection_path(api, plural, namespace)}/{quote(name, safe='')}"


def pod_path(key: ObjectKey) -> str:
    """Return the path of a pod."""
    return object_path("/api/v1", "pods", key.namespace, key.name)
