"""An agent of the OpenAI Agents SDK on its defaults. It finds its address in `OPENAI_BASE_URL`."""

from typing import Literal

from agents import Agent, Runner, function_tool, set_default_openai_client
from openai import AsyncOpenAI
from pydantic import BaseModel

set_default_openai_client(AsyncOpenAI())


class Answer(BaseModel):
    colour: Literal["red", "blue"]


@function_tool
def look(side: Literal["left", "right"]) -> str:
    """Look at one side."""
    return f"The {side} is dark."


painter = Agent(name="Painter", instructions="Name the colour.", tools=[look], output_type=Answer)


async def ask(question):
    return (await Runner.run(painter, question, max_turns=30)).final_output.colour


async def ask_streamed(question):
    result = Runner.run_streamed(painter, question, max_turns=30, auto_previous_response_id=True)
    async for _ in result.stream_events():
        pass
    return result.final_output.colour


async def agent(task):
    return await (ask_streamed if task["streamed"] else ask)(task["question"]) == task["colour"]
