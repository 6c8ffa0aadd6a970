"""A LangChain agent with skills and a bounded context.

    pip install langchain langchain-openai
    python examples/langchain_agent.py gpt-5.6-sol "What is in sales.csv?"

It reads OPENAI_API_KEY, and OPENAI_BASE_URL for another endpoint such as Ollama's.
"""

import os
import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from skillkit.integrations.langchain import SkillsMiddleware


def ask_agent(model_name, question):
    # Current OpenAI models need the Responses API for tools; many other servers lack that API.
    model = ChatOpenAI(model=model_name, use_responses_api=not os.environ.get("OPENAI_BASE_URL"))
    agent = create_agent(model, middleware=[SkillsMiddleware(window=32_000)])
    state = agent.invoke({"messages": [{"role": "user", "content": question}]})
    return state["messages"][-1].text


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(ask_agent(*sys.argv[1:]))
