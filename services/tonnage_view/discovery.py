"""The documents from which the API server and its clients learn what the view serves."""

from collections.abc import Iterable
from importlib.metadata import version

from tonnage.api.view import GROUP, ROOT, USE_REPORTS, VERSION
from tonnage_view.routing import Route

_VERBS = {"GET": "get", "POST": "create"}


def documents(routes: Iterable[Route]) -> dict[str, object]:
    """Return each document by its path.

    No resource claims `list`, `watch` or `delete`. The answers are reports and not stored objects, and those
    verbs would bring the garbage collector, the namespace controller and backup tools to them.
    """
    verbs: dict[str, set[str]] = {}
    for route in routes:
        verbs.setdefault(route.resource, set()).add(_VERBS[route.method])
    resources = [_resource(name, sorted(verbs[name]), namespaced=True) for name in sorted(verbs)]
    served = {"groupVersion": f"{GROUP}/{VERSION}", "version": VERSION}
    group = {"name": GROUP, "versions": [served], "preferredVersion": served}
    return {
        f"/apis/{GROUP}": {"apiVersion": "v1", "kind": "APIGroup", **group},
        ROOT: {
            "apiVersion": "v1",
            "kind": "APIResourceList",
            "groupVersion": served["groupVersion"],
            "resources": [*resources, _resource(USE_REPORTS, ["create"], namespaced=False)],
        },
        # The API server logs an error, again and again, for an APIService that has neither of these.
        "/openapi/v2": {
            "swagger": "2.0",
            "info": {"title": GROUP, "version": version("tonnage")},
            "paths": {},
        },
        "/openapi/v3": {"paths": {}},
    }


def _resource(name: str, verbs: list[str], *, namespaced: bool) -> dict[str, object]:
    # The suffix keeps `kubectl get node` and `kubectl get quota` from matching these kinds too.
    kind = f"{name.title()}View"
    return {
        "name": name,
        "singularName": kind.lower(),
        "kind": kind,
        "namespaced": namespaced,
        "verbs": verbs,
    }
