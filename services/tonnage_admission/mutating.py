"""The mutating webhook, for new pods and ephemeral containers. Its answers tell nothing of any tenant."""

from aiohttp import web
from msgspec.structs import replace
from opentelemetry import trace

from tonnage.admission.patch import mark_reviewed
from tonnage.admission.review import review, review_ephemeral
from tonnage.kube.client import Absent, Kube, KubeError
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Pod
from tonnage.runtime import metrics
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_admission.admission_review import Allowed, Request, answer, decode_object
from tonnage_admission.nodes import is_served

tracer = trace.get_tracer(__name__)


class MutatingWebhook:
    """Patches or denies pods as `tonnage.admission.review` decides."""

    def __init__(self, settings: Settings, vendors: Vendors, kube: Kube) -> None:
        self._settings = settings
        self._vendors = vendors
        self._kube = kube

    async def handle(self, http: web.Request) -> web.Response:
        """Answer an AdmissionReview for a new pod, or for a pod's new ephemeral containers."""
        return await answer(http, self._decide_and_count)

    async def handle_attempt(self, http: web.Request) -> web.Response:
        """Answer as `handle` does, and mark the pod so that the API server makes no further attempt."""
        return await answer(http, self._decide_and_mark)

    async def _decide_and_mark(self, request: Request) -> Allowed:
        allowed = await self._decide_and_count(request)
        return Allowed([*allowed.patch, mark_reviewed()], allowed.warnings)

    async def _decide_and_count(self, request: Request) -> Allowed:
        try:
            allowed = await self._decide(request)
        except Invalid:
            metrics.ADMISSIONS.add(1, {"outcome": "denied"})
            raise
        metrics.ADMISSIONS.add(1, {"outcome": "allowed"})
        return allowed

    async def _decide(self, request: Request) -> Allowed:
        if (pod := decode_object(request.object, Pod)) is None:
            return Allowed()
        namespace = request.namespace or pod.metadata.namespace
        pod = replace(pod, metadata=replace(pod.metadata, namespace=namespace))
        if request.sub_resource == "ephemeralcontainers":
            before = decode_object(request.old_object, Pod) or Pod()
            admitted = review_ephemeral(pod, before, self._settings, self._vendors)
        elif request.operation == "CREATE":
            with tracer.start_as_current_span("admit"):
                admitted = review(pod, self._settings, self._vendors)
        else:
            return Allowed()
        if admitted.kept_off and pod.spec.node_name:
            await self._check_node(pod.spec.node_name)
        # A pod with no patch was admitted before, and warned then.
        return Allowed(admitted.patch, admitted.warnings if admitted.patch else ())

    async def _check_node(self, name: str) -> None:
        """Deny a device pod that names this node, unless the node is known not to be one of Tonnage's."""
        try:
            if not await is_served(self._kube, self._vendors, name):
                return
            why = f"Tonnage grants the cards of node {name}"
        except Absent:
            why = f"there is no node {quoted(name)} yet"
        except KubeError as error:
            why = f"node {quoted(name)} could not be read ({error})"
        raise Invalid(
            f"pod has node assigned, which skips the scheduler that grants cards, and {why}; "
            "use a nodeSelector on kubernetes.io/hostname in place of nodeName"
        )
