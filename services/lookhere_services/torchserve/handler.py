"""TorchServe's entry point. A call's body is the gRPC request, as JSON; so is its reply."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

from lookhere.errors import InvalidInput
from lookhere.v1 import caption_pb2, vqa_pb2
from lookhere.wire import json_form
from lookhere.wire.messages import to_message
from lookhere_services import load_answerer, load_captioner
from lookhere_services.allocator import keep_few_kernels, reuse_freed_memory
from lookhere_services.hardware import Hardware
from lookhere_services.registry import NO_FINDER, NO_NAMER
from lookhere_services.serving import rpc
from lookhere_services.serving.local import run_here

SETTINGS = "lookhere-torchserve.json"

ROLES: dict[str, Any] = {
    "captioner": (caption_pb2.CaptionRequest, rpc.caption, caption_pb2.CaptionResponse),
    "vqa": (vqa_pb2.AnswerRequest, rpc.answer, vqa_pb2.AnswerResponse),
}


class Handler:
    def initialize(self, context: Any) -> None:
        folder = Path(context.system_properties["model_dir"])
        settings = json.loads((folder / SETTINGS).read_bytes())
        self._message, self._serve, self._response = ROLES[settings["role"]]
        gpu = context.system_properties.get("gpu_id")
        device = os.environ.get("LOOKHERE_DEVICE") or ("cpu" if gpu is None else f"cuda:{gpu}")
        keep_few_kernels(Hardware.choose(device).device.type)
        chosen = settings["class"] or folder, device, settings["precision"]
        adapter = folder if settings.get("adapter") else None
        if settings["role"] == "captioner":
            namer = folder / "namer" if (folder / "namer").is_dir() else NO_NAMER
            nouns = folder / "nouns.txt" if (folder / "nouns.txt").is_file() else None
            finder = folder / "finder" if (folder / "finder").is_dir() else NO_FINDER
            self._role: Any = load_captioner(*chosen, adapter, namer, nouns, finder).role
        else:
            self._role = load_answerer(*chosen).role
        reuse_freed_memory()

    def handle(self, batch: list[dict[str, Any]], context: Any) -> list[str]:
        """Never raises for bad input, since TorchServe would fail the whole batch."""

        async def reply(role: Any, index: int, call: dict[str, Any]) -> str:
            context.set_response_content_type(index, "application/json")
            try:
                body = call.get("body") or call.get("data") or b""
                request = json_form.from_json(body, self._message())
                if request.image.HasField("key"):
                    raise InvalidInput("image", "a key needs a service's cache; pass the file")
                message = to_message(self._response, await self._serve(role, request))
            except InvalidInput as error:
                context.set_response_status(400, "Bad Request", index)
                return json.dumps(json_form.error_to(error))
            return json_form.to_json_text(message).decode()

        async def replies(role: Any) -> list[str]:
            return await asyncio.gather(*(reply(role, *each) for each in enumerate(batch)))

        return run_here(self._role, replies)
