"""What neither protocol has: answering a file as it is, and the overview that the page shows."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from . import tensors
from .batching import Version
from .catalog import Model
from .faults import Refusal
from .service import Call, Pending, Service
from .signatures import DEFAULT, FILE, Array, strings
from .tensorflow_serving import as_rows


def answer_over_http(call: Call, version: Version, body: bytes, headers: Mapping[str, str]) -> Pending:
    """The body is one picture, one text or a table."""
    if not version.signatures[DEFAULT].takes:
        raise Refusal(f"the model {version.model!r} takes only tensors; use :predict")
    signature = version.signatures.get(FILE, version.signatures[DEFAULT])

    def replied(outputs: list[Array]) -> list[bytes]:
        rows = as_rows(signature, outputs)
        answers = [row["answers"] for row in rows] if signature.name == FILE else rows
        return [tensors.dumped({"model_name": version.model, "model_version": version.name, "answers": answers})]

    return Pending(call.submit(signature, {signature.inputs[0].name: strings([body])}), replied)


def _of_version(version: Version) -> dict[str, Any]:
    signature = version.signatures[DEFAULT]

    def listed(specs: Any) -> list[dict[str, Any]]:
        return [dataclasses.asdict(spec) | {"datatype": tensors.KINDS[spec.dtype].open_name} for spec in specs]

    return {
        "engine": version.engine.kind,
        "platform": version.engine.platform,
        "inputs": listed(signature.inputs),
        "outputs": listed(signature.outputs),
        "columns": signature.columns,
        "max_batch": 1 if signature.unbatched else version.max_batch,
        "unbatched": signature.unbatched,
        "answered": version.answered,
        "queued": version.queued,
    }


def _of_model(model: Model) -> dict[str, Any]:
    versions = [
        {"version": str(number), "state": state, "reason": reason}
        | (_of_version(model.loaded[number]) if number in model.loaded else {})
        for number, state, reason in model.statuses()
    ]
    return {
        "name": model.name,
        "default": None if model.default is None else str(model.default),
        "is_pinned": model.policy is not None and model.policy.pin is not None,
        "labels": {label: str(number) for label, number in model.labels.items()},
        "trouble": model.trouble,
        "versions": versions,
    }


def overview(service: Service) -> dict[str, Any]:
    models = [_of_model(model) for _, model in sorted(service.catalog.models.items())]
    return {"ready": service.is_ready, "device": service.settings.device, "models": models}
