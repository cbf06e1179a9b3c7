"""32 clients send 1,000 requests to `etude serve` with a tiny random model: python -m benchmarks.load [ROUNDS]

Half are streamed. Each asks for its own number through a schema of its own, so a mixed-up reply would show.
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


async def answered_rightly(client, number):
    schema = {"type": "object", "properties": {"free": {"enum": ["red", "blue"]}, "own": {"const": number}}}
    schema |= {"required": ["free", "own"], "additionalProperties": False}
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    request = {"model": "", "messages": [{"role": "user", "content": f"{number} " * 20}], "response_format": wanted}
    if number % 2:
        chunks = await client.chat.completions.create(**request, temperature=1, stream=True)
        text = "".join([chunk.choices[0].delta.content async for chunk in chunks])
    else:
        text = (await client.chat.completions.create(**request, temperature=1)).choices[0].message.content
    return json.loads(text)["own"] == number


async def load(url, numbers, clients=32):
    """How many replies were right. A failed request raises."""
    waiting = iter(numbers)

    async def work():
        return sum([await answered_rightly(client, number) for number in waiting])

    async with openai.AsyncOpenAI(base_url=url, api_key="unset", max_retries=0) as client:
        return sum(await asyncio.gather(*(work() for _ in range(clients))))


def main(rounds=5):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "etude", "serve", make_model(folder), "--set", "cache_mb=8"]
        with started(command) as (process, url):
            for start in range(0, 1000 * rounds, 1000):
                began = time.perf_counter()
                right = asyncio.run(load(url, range(start, start + 1000)))
                figures = {
                    "seconds": time.perf_counter() - began,
                    "mb": psutil.Process(process.pid).memory_info().rss / 2**20,
                }
                print(json.dumps({"requests": 1000, "right": right, **figures}), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
