"""The prefetch rules for the replayed chats. They read only what the model is about to be sent."""

import re
from typing import Any

import async_tools as at

IDS = [
    ("get_user_details", "user_id", r"\b(?!credit|gift)[a-z]+_[a-z]+_\d{4}\b"),
    ("get_order_details", "order_id", r"#W\d{7}"),
    ("get_reservation_details", "reservation_id", r"\b(?!HAT\d)(?=\d*[A-Z])[A-Z\d]{6}\b"),
]
NAME_AND_ZIP = r"([A-Z][a-z]+) ([A-Z][a-z]+)\b(?=\D*\b(\d{5})\b)"


def guess(ctx: at.Context[Any], round: at.NextRound) -> None:
    asked = "".join(item.get("arguments", "") for item in round.input)
    told = [item for item in round.input if "output" in item or item.get("role") == "user"]
    texts = [item.get("output") or item["content"] for item in told]
    # The latest news, and the customer's details for as long as they are recent.
    news = " ".join([texts[-1], *(text for text in texts[-3:] if "payment_methods" in text)])
    for tool, argument, pattern in IDS:
        for id in (each for each in re.findall(pattern, news) if each not in asked):
            ctx.prefetch(tool, **{argument: id})
    if not asked:  # The customer has yet to be identified.
        for email in re.findall(r"[\w.]+@[\w.]+\w", news):
            ctx.prefetch("find_user_id_by_email", email=email)
        for first, last, code in re.findall(NAME_AND_ZIP, news)[-1:]:
            ctx.prefetch("find_user_id_by_name_zip", first_name=first, last_name=last, zip=code)
