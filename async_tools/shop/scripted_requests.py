"""How the scripted model reads a question, in Chinese or English."""

import re
from dataclasses import dataclass
from typing import Any

from async_tools_db.orders import LABELS
from async_tools_db.text import fold


def _pattern(source: str) -> re.Pattern[str]:
    # With ASCII rules, a Chinese character ends a word as a space does.
    return re.compile(source, re.ASCII)


_ID = _pattern(r"\b(?:[a-z]{2,12}-\d+|a\d{3,})\b")
_CLAUSE_END = _pattern(r"[,;?!。、]|\.(?!\d)|\b(?:and|then|but)\b|以及|并且?|然后|和")
# The first match wins, so asking about a write, or forbidding it, only reads.
_INTENTS = {
    "look up": _pattern(r"\b(?:don['’]?t|not|never)\b|不要|别|不用|是否|已取消|已经|了吗|了没"),
    "refund": _pattern(r"\b(?:refund|return)\b|退款|退货"),
    "cancel": _pattern(r"\bcancel\b|取消"),
    "reserve": _pattern(r"\b(?:reserve|hold)\b|预留|预订|预定|保留"),
    "shipping": _pattern(r"\b(?:shipping|postage|to ship)\b|运费|邮费"),
    "details": _pattern(r"\b(?:details?|items|weigh\w*|total|what(?: is|'s) in)\b|详情|明细|重量"),
    "status": _pattern(r"\b(?:status|stock|where|check|show|tell|is|how)\b|状态|库存|查|看|多少"),
}
_QUANTITY = _pattern(r"-?\d+(?:\.\d+)?|\b(?:one|two|three|four|five|six|seven|eight|nine|ten)\b")
_CHINESE_QUANTITY = _pattern(
    r"([一二两三四五六七八九]?十)?([一二两三四五六七八九])?(?=[本个件支盒份])"
)
_NUMBERS = {
    **{w: n for n, w in enumerate(["one", "two", "three", "four", "five"], 1)},
    **{w: n for n, w in enumerate(["six", "seven", "eight", "nine", "ten"], 6)},
    **{w: n for n, w in enumerate("一二三四五六七八九", 1)},
    "两": 2,
}
_WEIGHT = _pattern(r"(\d{1,9}(?:\.\d+)?) ?(?:kg|kilo|公斤|千克)")
_PLACE = _pattern(
    r".*(?:\bto |到|往|至) ?([^\d,.?!。的要]+?) ?(?:\b(?:for|cost)\b|运费|邮费|[\d,.?!。的要]|$)"
)
_AMOUNT = _pattern(r"-?\d+(?:\.\d+)?")
_MORE = _pattern(
    r"[\"“]?(?:(?:show (?:me )?)?more|next(?: page)?|更多|还有吗|下一页|继续)"
    r"(?:,? please)?[\"”.?!。]*"
)
_LIST = _pattern(r"\borders\b|订单")
_SEARCH = _pattern(
    r"(?:\b(?:search(?: for)?|find(?: me)?|look(?:ing)? for|do you (?:have|sell))\b"
    r"|搜索|查找|有没有|搜|找)(?:一下)?([^,.?!。吗]*)|\bproducts\b|商品"
)
_FILLER = _pattern(r"\b(?:an?|any|some|the|please|products?)\b|(?<=[a-z]{2}[^s])s\b|商品|卖")


@dataclass
class Request:
    tool: str
    arguments: dict[str, Any]
    then_quote: bool = False


def read_question(question: str) -> list[Request]:
    """The calls that answer `question`; none if it is not about the shop."""
    text = fold(question)
    return _about_ids(text) or _about_the_shop(text)


def asks_for_more(question: str) -> bool:
    return bool(_MORE.fullmatch(fold(question)))


def _about_ids(text: str) -> list[Request]:
    clauses = _CLAUSE_END.split(text)
    intents = [_intent(clause) for clause in clauses]
    # "Cancel A and B" carries its verb forward. "A 和 B 的运费" carries it back, for reads only.
    intent = next((i for i in intents if i in ("shipping", "details")), None)
    requests = []
    for clause, own_intent in zip(clauses, intents, strict=True):
        intent = own_intent or intent
        for match in _ID.finditer(clause):
            requests.append(_about_id(match[0].upper(), intent, clause))
    return requests


def _intent(clause: str) -> str | None:
    return next((name for name, pattern in _INTENTS.items() if pattern.search(clause)), None)


def _about_id(id: str, intent: str | None, clause: str) -> Request:
    if "-" in id and not id.startswith("ORD-"):
        if intent == "reserve":
            return Request("reserve_stock", {"sku": id, "quantity": _quantity(clause)})
        return Request("get_stock", {"sku": id})
    if intent == "refund":
        amount = _AMOUNT.search(_ID.sub(" ", clause))
        return Request("refund_order", {"order_id": id, "amount": amount and float(amount[0])})
    if intent in ("shipping", "details"):
        return Request("get_order", {"order_id": id}, then_quote=intent == "shipping")
    return Request("cancel_order" if intent == "cancel" else "get_order_status", {"order_id": id})


def _quantity(clause: str) -> int | str:
    """An odd quantity is passed on as it was written, for the tool to refuse."""
    if match := _QUANTITY.search(_ID.sub(" ", clause)):
        return (
            int(match[0])
            if re.fullmatch(r"\d{1,9}", match[0])
            else _NUMBERS.get(match[0], match[0])
        )
    if match := _CHINESE_QUANTITY.search(clause):
        tens = _NUMBERS.get(match[1][0], 1) if match[1] else 0
        return 10 * tens + _NUMBERS.get(match[2], 0) or 1
    return 1


def _about_the_shop(text: str) -> list[Request]:
    if (weight := _WEIGHT.search(text)) and (place := _PLACE.match(text)):
        arguments = {"weight_kg": float(weight[1]), "destination": place[1].title()}
        return [Request("quote_shipping", arguments)]
    if _LIST.search(text):
        status = next(
            (name for name, label in LABELS.items() if name in text or label in text), None
        )
        return [Request("list_orders", {"status": status, "after": None, "limit": None})]
    if search := _SEARCH.search(text):
        query = _FILLER.sub("", search[1] or "").strip(" \"'“”")
        return [Request("search_products", {"query": query, "after": None, "limit": None})]
    return []
