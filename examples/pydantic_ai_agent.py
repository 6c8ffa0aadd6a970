"""A Pydantic AI agent with skills and a bounded context.

    pip install "pydantic-ai-slim[openai]"
    python examples/pydantic_ai_agent.py gpt-5.6-sol "What is in sales.csv?"

It reads OPENAI_API_KEY, and OPENAI_BASE_URL for another endpoint such as Ollama's.
"""

import os
import sys

from pydantic_ai import Agent

from skillkit.integrations.pydantic_ai import SkillsCapability


def ask_agent(model_name, question):
    # Current OpenAI models need the Responses API for tools; many other servers lack that API.
    provider = "openai-chat" if os.environ.get("OPENAI_BASE_URL") else "openai-responses"
    agent = Agent(f"{provider}:{model_name}", capabilities=[SkillsCapability(window=32_000)])
    return agent.run_sync(question).output


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(ask_agent(*sys.argv[1:]))
