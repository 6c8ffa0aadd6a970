"""Tool definitions as OpenAI's models read them: a listing that resembles TypeScript."""

from collections.abc import Sequence

from skillkit.context.body import JsonObject, serialize_json
from skillkit.context.request import FunctionDefinition

_SCALAR_TYPES = {
    "string": "string",
    "number": "number",
    "integer": "number",
    "boolean": "boolean",
    "null": "null",
}


def render_tool_listing(tools: Sequence[FunctionDefinition]) -> str:
    """Return the text that OpenAI adds to the prompt for `tools`."""
    lines = ["namespace functions {", ""]
    for tool in tools:
        if tool.description:
            lines.append(f"// {tool.description}")
        if property_lines := _render_properties(tool.schema):
            lines += [f"type {tool.name} = (_: {{", *property_lines, "}) => any;", ""]
        else:
            lines += [f"type {tool.name} = () => any;", ""]
        # The rendering of shared definitions is unpublished, so they are counted as JSON.
        for key in ("$defs", "definitions"):
            if key in tool.schema:
                lines.append(serialize_json(tool.schema[key]))
    return "\n".join([*lines, "} // namespace functions"])


def has_flat_schema(tool: FunctionDefinition) -> bool:
    """Return whether `tool` is as simple as those whose counts OpenAI has published."""
    properties = tool.schema.get("properties", {})
    return isinstance(properties, dict) and all(
        isinstance(schema, dict)
        and schema.keys() <= {"type", "description", "enum"}
        and str(schema.get("type")) in _SCALAR_TYPES
        for schema in properties.values()
    )


def _render_properties(schema: JsonObject) -> list[str]:
    properties, required = schema.get("properties"), schema.get("required")
    if not isinstance(properties, dict):
        return []
    required_names = set(map(str, required)) if isinstance(required, list) else set()
    lines = []
    for name, child in properties.items():
        if isinstance(child, dict) and child.get("description"):
            lines.append(f"// {child['description']}")
        has_default = isinstance(child, dict) and "default" in child
        comment = f" // default: {serialize_json(child['default'])}" if has_default else ""
        lines.append(
            f"{name}{'' if name in required_names else '?'}: {_render_type(child)},{comment}"
        )
    return lines


def _render_type(schema: object) -> str:
    if not isinstance(schema, dict):
        return "any"
    if isinstance(schema.get("enum"), list):
        return " | ".join(map(serialize_json, schema["enum"]))
    for key in ("anyOf", "oneOf", "allOf"):
        if isinstance(schema.get(key), list):
            return " | ".join(map(_render_type, schema[key]))
    declared = schema.get("type", "object" if "properties" in schema else "any")
    rendered_types = []
    for name in dict.fromkeys(map(str, declared if isinstance(declared, list) else [declared])):
        if name == "array":
            rendered_types.append(f"{_render_type(schema.get('items'))}[]")
        elif name == "object":
            rendered_types.append("\n".join(["{", *_render_properties(schema), "}"]))
        else:
            rendered_types.append(_SCALAR_TYPES.get(name, "any"))
    return " | ".join(rendered_types)
