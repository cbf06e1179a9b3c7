"""LangChain's agent, which is a graph of LangGraph, on its defaults. It finds its address in `OPENAI_BASE_URL`."""

from typing import Literal

from langchain.agents import create_agent
from pydantic import BaseModel


class Answer(BaseModel):
    colour: Literal["red", "blue"]


def look(side: Literal["left", "right"]) -> str:
    """Look at one side."""
    return f"The {side} is dark."


painter = create_agent("openai:gpt-5.6", [look], system_prompt="Name the colour.", response_format=Answer)


async def ask(question):
    return (await painter.ainvoke({"messages": [("user", question)]}))["structured_response"].colour


async def ask_streamed(question):
    parts = painter.astream({"messages": [("user", question)]}, stream_mode=["messages", "values"])
    states = [state async for mode, state in parts if mode == "values"]
    return states[-1]["structured_response"].colour


async def agent(task):
    return await (ask_streamed if task["streamed"] else ask)(task["question"]) == task["colour"]
