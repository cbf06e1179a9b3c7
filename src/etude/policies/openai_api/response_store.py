"""The responses that a later request may name. They are held in memory, and within a fixed size."""

import json
from collections import OrderedDict
from functools import partial

from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse

from etude.core.tools import as_text
from etude.policies.openai_api.bodies import Refusal
from etude.policies.openai_api.items import Json, item_type
from etude.policies.openai_api.requests import ChatRequest
from etude.policies.openai_api.response_replies import ResponseAnswer, response_id_of
from etude.policies.openai_api.response_requests import ResponsesRequest

STORE_MB = 64


class ResponseStore:
    """Each response is kept with its whole conversation, so dropping the least recently used breaks no other."""

    def __init__(self, megabytes: float = STORE_MB) -> None:
        self._megabytes = megabytes
        self._entries: OrderedDict[str, str] = OrderedDict()
        """By id, a response and the items before it, as JSON text in ASCII."""
        self._bytes = 0

    def begin(self, request: ResponsesRequest, model: str) -> tuple[ChatRequest, ResponseAnswer]:
        """The chat request with all that the request refers to, and its answer, which is stored when it is whole."""
        items: list[Json] = []
        if request.previous_response_id is not None:
            previous = self._entry(request.previous_response_id, "previous_response_id")
            items = previous["input"] + previous["response"]["output"]
        items += self._own_items(request)
        return request.as_chat(items), ResponseAnswer(request, model, partial(self._keep, items))

    def route(self, http: HttpRequest) -> JSONResponse:
        """Answers a GET or a DELETE of `/v1/responses/{id}`."""
        id = http.path_params["id"]
        for name, value in http.query_params.items():
            if name == "starting_after" or (name, value) == ("stream", "true"):
                raise Refusal("A stored response is not streamed again.", param=name, code="unsupported_parameter")
        response = self._entry(id, None)["response"]
        if http.method != "DELETE":
            return JSONResponse(response)
        self._bytes -= len(self._entries.pop(id))
        return JSONResponse({"id": id, "object": "response", "deleted": True})

    def _own_items(self, request: ResponsesRequest) -> list[Json]:
        """The request's input, with the stored item in place of each reference."""
        items = []
        stored: dict[str, Json] = {}
        named = set()
        for number, item in enumerate(request.input):
            if item_type(item) == "item_reference":
                id = as_text(item.get("id"))
                param = f"input.{number}"
                if id not in stored:
                    stored |= {
                        each["id"]: each for each in self._entry(response_id_of(id), param)["response"]["output"]
                    }
                if id not in stored or id in named:  # repeats would let a small request make a huge prompt
                    raise Refusal(f"The item {id!r:.80} is not stored, or is named twice.", param=param)
                named.add(id)
                item = stored[id]
            items.append(item)
        return items

    def _entry(self, id: str, param: str | None) -> Json:
        if id not in self._entries:
            raise Refusal(
                f"The response {id!r:.80} is not stored. This server keeps the latest {self._megabytes:g} MB of those "
                "with store=true, in memory. Send the whole conversation as `input`.",
                status=400 if param else 404,
                param=param,
                code="previous_response_not_found" if param == "previous_response_id" else None,
            )
        self._entries.move_to_end(id)
        entry: Json = json.loads(self._entries[id])
        return entry

    def _keep(self, items: list[Json], response: Json) -> None:
        if not response["store"]:
            return
        self._entries[response["id"]] = json.dumps({"input": items, "response": response})
        self._bytes += len(self._entries[response["id"]])
        while self._bytes > self._megabytes * 2**20:
            self._bytes -= len(self._entries.popitem(last=False)[1])
