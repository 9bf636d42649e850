from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition


class RemembersTools(Model[Any]):
    """Fits each role's tool schemas to the provider once. Shoal's requests have no other schema."""

    @cached_property
    def _fitted(self) -> list[tuple[list[ToolDefinition], list[ToolDefinition]]]:
        return []

    def customize_request_parameters(self, model_request_parameters: ModelRequestParameters) -> ModelRequestParameters:
        given = model_request_parameters.function_tools
        fitted = next((fitted for tools, fitted in self._fitted if tools == given), None)
        if fitted is None:
            fitted = super().customize_request_parameters(model_request_parameters).function_tools
            self._fitted.append((given, fitted))
        return replace(model_request_parameters, function_tools=list(fitted))
