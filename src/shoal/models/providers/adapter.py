import re
import uuid

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from shoal.core.conversation import Reply, Request, Usage
from shoal.core.text import one_line
from shoal.models.catalog import ModelSpec
from shoal.models.providers.clients import connect
from shoal.models.providers.message_converter import MessageConverter, clean
from shoal.models.providers.streaming import CALL_HEADER, SpoiltError, StreamingClient
from shoal.models.providers.table import PROVIDERS
from shoal.models.wire_formats.failures import OUT_OF_TURN, CallError, classify


class RemoteModel:
    """Any remote model, called through pydantic-ai. A call is one attempt, which fails only with `CallError`."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._http = StreamingClient(spec)
        self._model, self._settings = connect(spec, self._http)
        self._converter = MessageConverter(spec, self._model.system, PROVIDERS[spec.provider].alternates)

    async def complete(self, request: Request) -> Reply:
        converter = self._converter
        try:
            return await self._ask(request, converter)
        except CallError as error:
            if refused := _refused(error, request):
                return refused
            if converter.alternates or error.billed or not re.search(OUT_OF_TURN, error.detail, re.IGNORECASE):
                raise
        # Any address may have such a template behind it, and only its complaint shows that.
        if self._converter is converter:
            self._converter = MessageConverter(self._spec, self._model.system, alternates=True)
        return await self.complete(request)

    async def close(self) -> None:
        await self._http.aclose()

    async def _ask(self, request: Request, converter: MessageConverter) -> Reply:
        messages, settings = converter.history(request.messages), self._settings.copy()
        settings["extra_headers"] = {CALL_HEADER: (call := uuid.uuid4().hex)}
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
            return converter.reply(response, request.messages, self._http.usages[call])
        except Exception as error:  # The SDKs do not validate replies, so a malformed one can raise anything.
            failure = self._failure(error)
        finally:
            self._http.usages.pop(call, None)
        failure.__cause__ = failure.__context__ = None
        raise failure.with_traceback(None)  # Outside the handler, so that no traceback shows unredacted text.

    def _failure(self, error: Exception) -> CallError:
        if own := next((cause for cause in _causes(error) if isinstance(cause, CallError)), None):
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
    if not isinstance(error, SpoiltError):
        return None
    last = next((message for message in reversed(request.messages) if isinstance(message, Reply)), Reply())
    # Google's advice on a recitation is to ask for other words, which is worth one try.
    correctable = error.stop == "malformed" or (error.stop == "recited" and last.refusal != error.detail)
    return Reply(refusal=error.detail, usage=error.usage, correctable=correctable)


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error else []
