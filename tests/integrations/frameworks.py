"""Runs one conversation under each agent framework, against the provider in the environment.

Each runner sends `prompts` in order and streams every second reply. It returns the text of the
history that the framework stored. `mcp_command` starts an MCP server whose tools the agent gets.
"""

import asyncio
import os
from contextlib import AsyncExitStack

from skillkit import Library

MAX_OUTPUT_TOKENS = 1_000
MODELS = {"chat": "gpt-4.1", "responses": "gpt-5.6-sol", "anthropic": "claude-sonnet-5-6"}
SYSTEM_TEXT = "You are a support agent."


def fetch_order(number: int) -> str:
    """Return the full record of the order with this number, including each line item."""
    return "\n".join(f"order {number}, item {index}: shipped on time" for index in range(40))


async def run_pydantic_ai(
    prompts, request_format, capability, mcp_command=None, model_settings=None, **options
):
    from pydantic_ai import Agent, ModelMessagesTypeAdapter
    from pydantic_ai.mcp import MCPToolset

    provider = {"chat": "openai-chat", "responses": "openai-responses", "anthropic": "anthropic"}
    agent = Agent(
        f"{provider[request_format]}:{MODELS[request_format]}",
        instructions=SYSTEM_TEXT,
        tools=[fetch_order],
        toolsets=[MCPToolset(_create_transport(mcp_command), init_timeout=60)]
        if mcp_command
        else [],
        capabilities=[capability],
        model_settings={"max_tokens": MAX_OUTPUT_TOKENS, **(model_settings or {})},
        **options,
    )
    history = []
    async with agent:
        for index, prompt in enumerate(prompts):
            if index % 2:
                async with agent.run_stream(prompt, message_history=history) as result:
                    await result.get_output()
            else:
                result = await agent.run(prompt, message_history=history)
            history = result.all_messages()
    return ModelMessagesTypeAdapter.dump_json(history).decode()


async def run_langchain(
    prompts, request_format, middleware, mcp_command=None, model_settings=None, **options
):
    from langchain.agents import create_agent

    settings = {"model": MODELS[request_format], "max_tokens": MAX_OUTPUT_TOKENS}
    settings |= model_settings or {}
    if request_format == "anthropic":
        from langchain_anthropic import ChatAnthropic

        model = ChatAnthropic(base_url=os.environ["ANTHROPIC_BASE_URL"], **settings)
    else:
        from langchain_openai import ChatOpenAI

        model = ChatOpenAI(use_responses_api=request_format == "responses", **settings)
    async with AsyncExitStack() as stack:
        tools = [fetch_order]
        if mcp_command:
            from langchain.mcp import MCPAdapter

            adapter = await stack.enter_async_context(MCPAdapter(_create_transport(mcp_command)))
            tools += await adapter.list_tools()
        agent = create_agent(
            model, tools, system_prompt=SYSTEM_TEXT, middleware=[middleware], **options
        )
        history = []
        for index, prompt in enumerate(prompts):
            state = {"messages": [*history, {"role": "user", "content": prompt}]}
            if index % 2:
                async for mode, value in agent.astream(state, stream_mode=["messages", "values"]):
                    history = value["messages"] if mode == "values" else history
            else:  # The synchronous interface has a middleware method of its own.
                history = (await asyncio.to_thread(agent.invoke, state))["messages"]
    return repr(history)


async def run_openai_agents(
    prompts, request_format, attach, mcp_command=None, run_options=None, **options
):
    from agents import Agent, ModelSettings, OpenAIProvider, Runner, SQLiteSession, function_tool
    from agents.mcp import MCPServerStdio
    from openai import AsyncOpenAI

    async with AsyncExitStack() as stack:
        session = SQLiteSession("test")
        stack.callback(session.close)
        servers = []
        if mcp_command:
            parameters = {"command": mcp_command[0], "args": mcp_command[1:]}
            server = MCPServerStdio(parameters, client_session_timeout_seconds=60)
            servers.append(await stack.enter_async_context(server))
        provider = OpenAIProvider(
            openai_client=await stack.enter_async_context(AsyncOpenAI()),
            use_responses=request_format == "responses",
        )
        agent = Agent(
            "support",
            instructions=SYSTEM_TEXT,
            model=provider.get_model(MODELS[request_format]),
            tools=[function_tool(fetch_order)],
            mcp_servers=servers,
            model_settings=ModelSettings(max_tokens=MAX_OUTPUT_TOKENS),
            **options,
        )
        run_options = {"run_config": attach(agent), "session": session, **(run_options or {})}
        for index, prompt in enumerate(prompts):
            if index % 2:
                async for _ in Runner.run_streamed(agent, prompt, **run_options).stream_events():
                    pass
            else:
                await Runner.run(agent, prompt, **run_options)
        return repr(await session.get_items())


def run_with_skills(framework, prompts, request_format, roots, settings, **options):
    """Run the conversation under `framework`, with its integration created from `settings`."""
    library = Library(roots)
    if framework == "pydantic_ai":
        from skillkit.integrations.pydantic_ai import SkillsCapability

        runner, integration = run_pydantic_ai, SkillsCapability(library, **settings)
    elif framework == "langchain":
        from skillkit.integrations.langchain import SkillsMiddleware

        runner, integration = run_langchain, SkillsMiddleware(library, **settings)
    else:
        from skillkit.integrations.openai_agents import SkillsAdapter

        runner, integration = run_openai_agents, SkillsAdapter(library, **settings).attach
    return asyncio.run(runner(prompts, request_format, integration, **options))


def _create_transport(command):
    from fastmcp.client.transports import StdioTransport

    return StdioTransport(command[0], command[1:], keep_alive=False)
