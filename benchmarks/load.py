"""32 clients send 1,000 requests to `etude serve` with a tiny random model: python -m benchmarks.load [ROUNDS]

Each round goes through Chat Completions and then through Responses, and half of its requests are streamed. Each asks
for its own number through a schema of its own, so a mixed-up reply would show. Half of the responses go on from the
client's previous one, and must show that by the length of their prompt.
"""

import asyncio
import json
import sys
import tempfile
import time

import openai
import psutil

from benchmarks.serving import started
from tests.tiny import make_model


def schema_of(number):
    schema = {"type": "object", "properties": {"free": {"enum": ["red", "blue"]}, "own": {"const": number}}}
    return schema | {"required": ["free", "own"], "additionalProperties": False}


async def chats(client, numbers):
    """Whether each reply was right."""
    for number in numbers:
        wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema_of(number)}}
        messages = [{"role": "user", "content": f"{number} " * 20}]
        request = {"model": "", "messages": messages, "response_format": wanted, "temperature": 1}
        if number % 2:
            chunks = await client.chat.completions.create(**request, stream=True)
            text = "".join([chunk.choices[0].delta.content async for chunk in chunks])
        else:
            text = (await client.chat.completions.create(**request)).choices[0].message.content
        yield json.loads(text)["own"] == number


async def responses(client, numbers):
    """Whether each reply was right."""
    previous = None
    for number in numbers:
        wanted = {"format": {"type": "json_schema", "name": "reply", "schema": schema_of(number)}}
        request = {"model": "", "input": f"{number} " * 20, "text": wanted, "temperature": 1}
        if previous:
            request["previous_response_id"] = previous.id
        if number % 2:
            async with client.responses.stream(**request) as stream:
                response = await stream.get_final_response()
        else:
            response = await client.responses.create(**request)
        has_history = previous is None or response.usage.input_tokens > previous.usage.total_tokens
        yield json.loads(response.output_text)["own"] == number and has_history
        previous = None if previous else response


async def load(url, api, numbers, clients=32):
    """How many replies were right. A failed request raises."""
    waiting = iter(numbers)

    async def work():
        return sum([is_right async for is_right in api(client, waiting)])

    async with openai.AsyncOpenAI(base_url=url, api_key="unset", max_retries=0) as client:
        return sum(await asyncio.gather(*(work() for _ in range(clients))))


def main(rounds=5):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "etude", "serve", make_model(folder), "--set", "cache_mb=8"]
        with started(command) as (process, url):
            for number, api in enumerate([chats, responses] * rounds):
                began = time.perf_counter()
                right = asyncio.run(load(url, api, range(1000 * number, 1000 * (number + 1))))
                figures = {
                    "seconds": time.perf_counter() - began,
                    "mb": psutil.Process(process.pid).memory_info().rss / 2**20,
                }
                print(json.dumps({"api": api.__name__, "requests": 1000, "right": right, **figures}), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
