"""An OpenAI Agents agent with skills and a bounded context.

    pip install openai-agents
    python examples/openai_agents_agent.py gpt-5.6-sol "What is in sales.csv?"

It reads OPENAI_API_KEY, and OPENAI_BASE_URL for another endpoint that has the Responses API.
"""

import sys

from agents import Agent, Runner

from skillkit.integrations.openai_agents import SkillsAdapter


def ask_agent(model_name, question):
    agent = Agent("assistant", model=model_name)
    run_config = SkillsAdapter(window=32_000).attach(agent)
    return Runner.run_sync(agent, question, run_config=run_config).final_output


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(ask_agent(*sys.argv[1:]))
