"""TorchServe's entry point. A call's body is the gRPC request, as JSON; so is its reply."""

import json
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput, attempt
from lookhere.v1 import caption_pb2, vqa_pb2
from lookhere.wire import caption, common, json_form, vqa
from lookhere_services import load_answerer, load_captioner
from lookhere_services.hardware import Hardware, keep_few_kernels, reuse_freed_memory
from lookhere_services.runtime.engine import Engine, Request

SETTINGS = "lookhere-torchserve.json"

ROLES: dict[str, Any] = {
    "captioner": (load_captioner, caption_pb2.CaptionRequest, caption),
    "vqa": (load_answerer, vqa_pb2.AnswerRequest, vqa),
}


class Handler:
    def initialize(self, context: Any) -> None:
        folder = Path(context.system_properties["model_dir"])
        settings = json.loads((folder / SETTINGS).read_bytes())
        load, self._message, self._wire = ROLES[settings["role"]]
        gpu = context.system_properties.get("gpu_id")
        device = "cpu" if gpu is None else f"cuda:{gpu}"
        keep_few_kernels(Hardware.choose(device, settings["precision"]))
        self._engine: Engine[Any, Any] = load(
            settings["class"] or folder, device, settings["precision"]
        )
        reuse_freed_memory()

    def handle(self, batch: list[dict[str, Any]], context: Any) -> list[str]:
        """Never raises for bad input, since TorchServe would fail the whole batch."""
        replies = self._engine.replies([attempt(self._request, call) for call in batch])
        bodies = []
        for index, reply in enumerate(replies):
            context.set_response_content_type(index, "application/json")
            if isinstance(reply, InvalidInput):
                context.set_response_status(400, "Bad Request", index)
                bodies.append(json.dumps(json_form.error_to(reply)))
            else:
                bodies.append(json.dumps(json_form.to_json(self._wire.reply_to(reply))))
        return bodies

    def _request(self, call: dict[str, Any]) -> Request[Any]:
        message = json_form.from_json(call.get("body") or call.get("data") or b"", self._message())
        items = self._wire.items_from(message)
        return Request(common.image_from(message.image), items, self._wire.ITEMS)
