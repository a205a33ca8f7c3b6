"""Reading a gRPC request: within a deadline, counted before it is parsed, and off the loop."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.message import DecodeError

from lookhere.errors import InvalidInput, LookhereError
from lookhere.wire.totals import check_message
from lookhere_services.serving.admission import upload_deadline
from lookhere_services.serving.rpc import Context, reported
from lookhere_services.serving.threads import off_loop

_OURS = "/lookhere."


class Intake(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler, path = await continuation(handler_call_details), handler_call_details.method
        if handler is None or not path.startswith(_OURS):
            return handler
        method = descriptor_pool.Default().FindMethodByName(path[1:].replace("/", "."))

        def parsed(data: bytes) -> Any:
            check_message(data, method.input_type)
            try:
                return handler.request_deserializer(data)
            except DecodeError as error:
                raise InvalidInput("request", f"is not a {method.input_type.name}") from error

        async def read(context: Context) -> Any:
            async with upload_deadline():
                data = await context.read()
            if data is grpc.aio.EOF:
                raise InvalidInput("request", "ended before its message")
            return await off_loop(parsed, data)

        async def serve(_: Any, context: Context) -> Any:
            try:
                request = await read(context)
            except LookhereError:
                async with reported(method.name, context):
                    raise
            return await handler.unary_unary(request, context)

        # On the wire it is the same call. A unary handler would not start until all had arrived.
        return grpc.stream_unary_rpc_method_handler(serve, None, handler.response_serializer)
