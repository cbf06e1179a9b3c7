"""A server on a thread of the test's own process."""

import asyncio
import contextlib
import threading

import openai

from etude.policies.openai_api.addresses import bind, url_of
from etude.serving.server import Server


@contextlib.contextmanager
def served(policy, key=None, queue=256, request_mb=1, bound=None, **more):
    bound, stop = bound or bind("127.0.0.1", 0), threading.Event()

    async def serve():
        async with Server(policy, "tiny", key, queue, request_mb, **more).running(bound):
            await asyncio.to_thread(stop.wait)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    client = openai.OpenAI(base_url=f"{url_of(bound)}/v1", api_key=key or "unset", max_retries=0)
    thread.start()
    try:
        with client:
            yield client
    finally:
        stop.set()
        thread.join()
