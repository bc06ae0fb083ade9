"""A builder of ResourceQuotas with any keys, scopes and status."""

import msgspec

from tonnage.model.objects import ResourceQuota


def quota_with(hard, used=None, scopes=(), **metadata):
    body = {
        "metadata": {"name": "q", "namespace": "ml", **metadata},
        "spec": {"hard": hard, "scopes": scopes},
    }
    return msgspec.convert(body | {"status": {"used": used or {}}}, ResourceQuota)
