"""Every remote model, through pydantic-ai's direct API."""

import re

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from shoal.core.conversation import Reply, Request, Usage
from shoal.core.text import one_line
from shoal.models.catalog import ModelSpec
from shoal.models.providers.clients import connect
from shoal.models.providers.failures import OUT_OF_TURN, CallError, classify
from shoal.models.providers.message_converter import MessageConverter, clean
from shoal.models.providers.streaming import SpoiltError, Streaming

_TEMPLATED = ("llamacpp", "vllm")
"""Servers that pass a conversation to the model's own chat template as it is."""


class RemoteModel:
    """One attempt at a call, which fails only with `CallError`."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._http = Streaming(spec)
        self._model, self._settings = connect(spec, self._http)
        self._replay = MessageConverter(spec, self._model.system, alternates=spec.provider in _TEMPLATED)

    async def complete(self, request: Request) -> Reply:
        replay = self._replay
        try:
            return await self._ask(request, replay)
        except CallError as error:
            if refused := _refused(error, request):
                return refused
            if replay.alternates or error.billed or not re.search(OUT_OF_TURN, error.detail, re.IGNORECASE):
                raise
        # Any address may have such a template behind it, and only its complaint shows that.
        if self._replay is replay:
            self._replay = MessageConverter(self._spec, self._model.system, alternates=True)
        return await self.complete(request)

    async def close(self) -> None:
        await self._http.aclose()

    async def _ask(self, request: Request, replay: MessageConverter) -> Reply:
        messages, settings = replay.history(request.messages), self._settings.copy()
        if request.max_output:
            settings["max_tokens"] = min(request.max_output, self._spec.max_output)
        parameters = ModelRequestParameters(
            instruction_parts=[InstructionPart(clean(request.system))] if request.system.strip() else [],
            function_tools=[
                # In strict form a schema could have no optional arguments.
                ToolDefinition(
                    name=tool.name, description=tool.description, parameters_json_schema=tool.parameters, strict=False
                )
                for tool in request.tools
            ],
        )
        try:
            response = await model_request(
                self._model, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
            )
            if not (response.parts or response.finish_reason or response.usage.input_tokens):
                raise exceptions.UnexpectedModelBehavior("the body holds no reply")
            return replay.reply(response, request.messages)
        except Exception as error:  # The SDKs do not validate replies, so a malformed one can raise anything.
            failure = self._failure(error)
        failure.__cause__ = failure.__context__ = None
        raise failure.with_traceback(None)  # Outside the handler, so that no traceback shows unredacted text.

    def _failure(self, error: Exception) -> CallError:
        causes = _causes(error)
        if own := next((cause for cause in causes if isinstance(cause, CallError)), None):
            return own
        if isinstance(error, exceptions.ModelHTTPError):
            return classify(error.status_code, error.body, error.headers or {}, self._spec.redact)
        detail = one_line(self._spec.redact(str(error) or type(error).__name__), 400)
        if isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect"):
            return CallError("unavailable", detail)
        if isinstance(error, exceptions.UserError):
            return CallError("rejected", detail)
        return CallError("broken", detail, billed=True)


def _refused(error: CallError, request: Request) -> Reply | None:
    """The reply that stands for a refusal, so that it is charged and journalled, and not asked for again."""
    if error.filtered:
        return Reply(refusal=error.detail, usage=error.usage if error.billed else Usage())
    if not isinstance(error, SpoiltError) or error.stop == "failed":
        return None
    last = next((message for message in reversed(request.messages) if isinstance(message, Reply)), Reply())
    # Google's advice on a recitation is to ask for other words, which is worth one try.
    correctable = error.stop == "malformed" or (error.stop == "recited" and last.refusal != error.detail)
    return Reply(refusal=error.detail, usage=error.usage, correctable=correctable)


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error else []
