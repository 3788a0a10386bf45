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
from ._replay import is_given, texts_of, with_rounds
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
    chat, runs, untaken = found
    usage: Json = {}
    for run in runs:
        add_usage(usage, run.result.usage)
    earlier = public_items(runs[0].earlier if runs else [], service.show_reasoning)
    turns = [await _turn(service, run) for run in runs]
    told = public_items(untaken, show_reasoning=False)
    whole = {"usage": usage, "earlier": earlier, "turns": turns, "told": told}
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
    shown, so_far = await service.shown_stored(run, own_items_only=True), service.so_far(run)
    before, question, so_far["items"] = _split_at_question(so_far["items"])
    told = [(0, item) for item in before]
    told += [(round, item) for round, item in with_rounds(so_far) if is_given(item)]
    return shown | {
        "question": question,
        "created_at": run.summary.created_at,
        "texts": [{"round": round, "text": text} for round, text in texts_of(so_far).items()],
        "told": [{"round": round, **item} for round, item in told],
    }


def _split_at_question(items: list[Json]) -> tuple[list[Json], object, list[Json]]:
    """What the chat was told between turns comes first, and the turn's own message after it."""
    asked = [n for n, item in enumerate(items) if item.get("role") == "user"]
    if not asked:
        return [], "", items
    opening = len(list(takewhile(is_given, items)))
    place = max((n for n in asked if n < opening), default=asked[0])
    return items[:place], items[place].get("content"), items[place + 1 :]
