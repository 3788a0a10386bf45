"""A user's own chats. The journal keeps them, and these routes only show and delete them."""

from itertools import takewhile

from starlette.requests import Request
from starlette.responses import Response

from .._seams import add_usage
from .._types.errors import Unfinished
from .._types.json import Json
from .._types.stored import ChatSummary, StoredRun
from ._bodies import read_paging
from ._problems import Problem
from ._public import json_response, public_items
from ._replay import texts_of
from ._service import Service
from ._stored import checking_the_cursor, is_chat_id


async def listing(service: Service, request: Request) -> Response:
    user, paging = await service.user(request), read_paging(request)
    with checking_the_cursor():
        chats, cursor = await service.stored.find.chats(user, paging.limit, paging.cursor or None)
    # The application may have chats of its own, with names that no client can ask for.
    listed = [_about(service, chat) for chat in chats]
    listed = [each for each in listed if is_chat_id(each["chat_id"])]
    return json_response({"chats": listed, "next": cursor})


async def show(service: Service, request: Request) -> Response:
    user = await service.user(request)
    key = await service.stored.chat_key(user, request.path_params["id"])
    found = await service.stored.find.chat(user, key.id)
    if found is None:
        raise Problem("unknown_chat")
    chat, runs = found
    usage: Json = {}
    for run in runs:
        add_usage(usage, run.result.usage)
    earlier = public_items(runs[0].earlier if runs else [], service.show_reasoning)
    turns = [await _turn(service, run) for run in runs]
    whole = {"usage": usage, "earlier": earlier, "turns": turns}
    return json_response(_about(service, chat) | whole)


async def delete(service: Service, request: Request) -> Response:
    user = await service.user(request)
    key = await service.stored.chat_key(user, request.path_params["id"])
    if not await service.stored.find.find_chat(user, [key.id]):
        raise Problem("unknown_chat")
    try:
        await service.stored.journal.forget(user=user, chat=key.id)
    except Unfinished:
        raise Problem("unfinished", "a write of this chat has no known outcome yet") from None
    return Response(status_code=204)


def _about(service: Service, chat: ChatSummary) -> Json:
    return {
        "chat_id": service.stored.chat_name(chat.id),
        "title": chat.title,
        "status": chat.status,
        "waiting": chat.waiting,
        "created_at": chat.created_at,
        "updated_at": chat.updated_at,
    }


async def _turn(service: Service, run: StoredRun) -> Json:
    shown = await service.shown_stored(run, own_items_only=True)
    said = texts_of(service.so_far(run))
    texts = [{"round": round, "text": text} for round, text in said.items()]
    more = {"question": _question(shown["items"]), "created_at": run.summary.created_at}
    return shown | more | {"texts": texts}


def _question(items: list[Json]) -> object:
    """What the chat was told between turns comes first, and the turn's own message after it."""
    given = takewhile(lambda item: item.get("role") == "user" or "type" not in item, items)
    questions = [item.get("content") for item in given if item.get("role") == "user"]
    return questions[-1] if questions else ""
