from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]


def parameters_of(arguments: type[BaseModel]) -> Schema:
    """A tool's arguments as plain JSON Schema, with references only to classes that contain themselves."""
    schema = arguments.model_json_schema()
    if "$defs" in schema:
        schema = _inlined(schema)
    definitions = schema.get("$defs", {})
    top = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    properties = {name: _plain(each) for name, each in top.get("properties", {}).items()}
    parameters = {"type": "object", "properties": properties, "required": top.get("required", [])}
    return parameters | {"$defs": definitions} if definitions else parameters


def _inlined(schema: Schema) -> Schema:
    from pydantic_ai import InlineDefsJsonSchemaTransformer  # It is slow to import, and most tools need none of it.

    class Inlining(InlineDefsJsonSchemaTransformer):
        def transform(self, schema: Schema) -> Schema:
            schema.pop("discriminator", None)  # It names definitions that are gone.
            return schema

    return Inlining(schema).walk()


def _plain(argument: Schema) -> Schema:
    """One argument's schema, without `null` among its types: a model leaves an optional argument out."""
    kinds = [kind for kind in argument.get("anyOf", [{}]) if kind != {"type": "null"}]
    whole = (kinds[0] if len(kinds) == 1 else {"anyOf": kinds}) | {k: v for k, v in argument.items() if k != "anyOf"}
    return {key: value for key, value in whole.items() if key not in ("title", "default")}
