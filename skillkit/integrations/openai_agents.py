"""An OpenAI Agents adapter: `run_config = SkillsAdapter(window=32_000).attach(agent)`."""

import inspect
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    AgentOutputSchema,
    AgentOutputSchemaBase,
    FunctionTool,
    Handoff,
    RunConfig,
    RunContextWrapper,
    ToolOutputImage,
    ToolOutputText,
    handoff,
)
from agents.models import get_default_model
from agents.models.openai_responses import Converter
from agents.run import CallModelData, ModelInputData
from anyio import to_thread

from skillkit.context.body import JsonObject, copy_json
from skillkit.context.formats.blocks import build_server_state_error
from skillkit.integrations.base import SkillIntegration, append_text
from skillkit.providers.formats import ToolDefinition


class SkillsAdapter(SkillIntegration):
    """Adds the skill tools and suggestions to an agent, and fits each model request of a run.

    The run's items and its session are not changed. See `SkillIntegration` for the parameters.
    """

    def attach(self, agent: Agent[Any], run_config: RunConfig | None = None) -> RunConfig:
        """Add the skill tools to `agent`, and return the `run_config` to pass to `Runner`.

        The result extends `run_config`, whose own input filter runs first. It also fits the
        requests of the agents that `agent` hands off to.
        """
        existing_names = {tool.name for tool in agent.tools}
        definitions = self.skill_tools.offer.tools
        agent.tools = [
            *agent.tools,
            *(self._create_tool(tool) for tool in definitions if tool.name not in existing_names),
        ]
        base_config = run_config or RunConfig()

        async def filter_input(data: CallModelData[Any]) -> ModelInputData:
            if base_filter := base_config.call_model_input_filter:
                result = base_filter(data)
                data = replace(
                    data, model_data=await result if inspect.isawaitable(result) else result
                )
            return await self._fit_input(data, base_config)

        return replace(base_config, call_model_input_filter=filter_input)

    async def _fit_input(self, data: CallModelData[Any], run_config: RunConfig) -> ModelInputData:
        instructions = data.model_data.instructions or ""
        items = copy_json(data.model_data.input, "input")
        _reject_partial_history(items)
        if any(tool.name == "load_skill" for tool in data.agent.tools):
            instructions = append_text(instructions, self.skill_tools.offer.instructions)
            items = await to_thread.run_sync(self.add_suggestions, items, "input_text")
        fields = await _build_fields(data, run_config)
        fit = await self.allocator.fit_async(
            {**fields, "instructions": instructions, "input": items}
        )
        return ModelInputData(fit.request["input"], instructions or None)

    def _create_tool(self, definition: ToolDefinition) -> FunctionTool:
        async def call_tool(context: object, arguments_json: str) -> object:
            result = await self.skill_tools.acall(definition.name, arguments_json)
            if image := result.image:
                url = image.encode_data_url()
                return [ToolOutputText(text=result.text), ToolOutputImage(image_url=url)]
            return result.text

        return FunctionTool(
            definition.name,
            definition.description,
            definition.schema,
            call_tool,
            strict_json_schema=False,  # Strict mode would make every optional argument required.
        )


def _reject_partial_history(items: list[JsonObject]) -> None:
    """The filter does not receive the run's options, but they leave outputs without calls."""
    call_ids, output_ids = (
        {item.get("call_id") for item in items if item.get("type") == item_type}
        for item_type in ("function_call", "function_call_output")
    )
    if output_ids - call_ids - {None}:
        hint = "Omit it and pass `session=`."
        raise build_server_state_error("`previous_response_id` or `conversation_id`", hint)


async def _build_fields(data: CallModelData[Any], run_config: RunConfig) -> JsonObject:
    """Return the fields of the Responses request that the input filter does not receive."""
    agent = data.agent
    model = run_config.model or agent.model or get_default_model()
    tools = await agent.get_all_tools(RunContextWrapper(data.context))
    handoffs = [entry if isinstance(entry, Handoff) else handoff(entry) for entry in agent.handoffs]
    settings = agent.model_settings.resolve(run_config.model_settings)
    fields: JsonObject = {
        **(settings.extra_args or {}),
        "extra_body": settings.extra_body,
        "model": model if isinstance(model, str) else getattr(model, "model", None),
        "max_output_tokens": settings.max_tokens,
        "tools": Converter.convert_tools(tools, handoffs).tools,
    }
    if agent.prompt:
        raise build_server_state_error("`Agent.prompt`", "Pass its text as `instructions`.")
    if (schema := agent.output_type) not in (None, str):
        if not isinstance(schema, AgentOutputSchemaBase):
            schema = AgentOutputSchema(schema)
        fields["text"] = Converter.get_response_format(schema)
    return fields
