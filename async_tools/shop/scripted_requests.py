"""How the scripted model reads a question, in Chinese or English."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from async_tools_db.orders import LABELS
from async_tools_db.text import fold


def _pattern(source: str) -> re.Pattern[str]:
    # With ASCII rules, a Chinese character ends a word as a space does.
    return re.compile(source, re.ASCII)


_ID = _pattern(r"\b(?:[a-z]{2,12}-\d+|a\d{3,})\b")
_CLAUSE_END = _pattern(r"[,;?!。、]|\.(?!\d)|\b(?:and|then|but)\b|以及|并且?|然后|和")
_THOUSANDS = _pattern(r"(?<![\w.-])\d{1,3}(?:,\d{3})+(?!\d)")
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
_NEWS = _pattern(r"(?:any news|is (?:it|my export) (?:ready|done)|有消息吗|导出好了吗)[.?!。]*")
_SMALL_TALK = _pattern(
    r"(?:hi|hello|hey|ok|please|thanks|thank you|你好|您好|请问|谢谢|说明计算依据)?"
)
_EXPORT = _pattern(r"\bexport\b|导出")
_LIST = _pattern(r"\borders\b|订单")
_SEARCH = _pattern(
    r"(?:\b(?:search(?: for)?|find(?: me)?|look(?:ing)? for|do you (?:have|sell))\b"
    r"|搜索|查找|有没有|搜|找)(?:一下)?([^,.?!。吗]*)|\bproducts\b|商品"
)
_FILLER = _pattern(r"\b(?:an?|any|some|the|please|products?)\b|(?<=[a-z]{2}[^s])s\b|商品|卖")


# The orders that each write can take.
_ELIGIBLE = {"cancel": ("processing",), "refund": ("shipped", "delivered")}
_MOST_CHOICES = 5


@dataclass
class Request:
    tool: str
    arguments: dict[str, Any]
    then: str | None = None
    """What its output is needed for: `quote`, `cancel` or `refund`."""
    clause: str = ""
    """While the order is still to be chosen: the words that asked, which may hold an amount."""


class Reading(NamedTuple):
    requests: list[Request]
    unread: list[str]
    """The clauses that led to no call, which the answer has to own up to."""


def read_question(question: str) -> Reading:
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), fold(question))
    if not _ID.search(text) and len(_WEIGHT.findall(text)) == 1:
        text = re.sub(r", ?(?=to |寄|发往)", " ", text)  # "2 kg, to Hangzhou" is one clause.
    clauses = [clause.strip() for clause in _CLAUSE_END.split(text)]
    clauses = [clause for clause in clauses if not _SMALL_TALK.fullmatch(clause)]
    intents = [_intent(clause) for clause in clauses]
    # "Cancel A and B" carries its verb forward. "A 和 B 的运费" carries it back, for reads only.
    intent = next((i for i in intents if i in ("shipping", "details")), None)
    requests: list[Request] = []
    unread = []
    for place, clause in enumerate(clauses):
        intent = intents[place] or intent
        following = "".join(clauses[place + 1 : place + 2])
        if _ID.search(clause):
            requests += [_about_id(id.upper(), intent, clause) for id in _ID.findall(clause)]
        elif intents[place] and _ID.search(following) and not _intent(following):
            continue  # It only leads in, as in "Cancel, A100".
        elif request := _about_the_shop(clause, intents[place], requests[-1:]):
            requests.append(request)
        else:
            unread.append(clause)
    return Reading(requests, unread)


def requests_after(request: Request, output: dict[str, Any], chinese: bool) -> list[Request]:
    """The calls that were waiting for this output."""
    if not (request.then and output["ok"]):
        return []
    data = output["data"]
    if request.tool == "list_orders":
        eligible = [row for row in data["orders"] if row["status"] in _ELIGIBLE[request.then]]
        choices = ", ".join(row["order_id"] for row in eligible[:_MOST_CHOICES])
        question = f"您指的是哪个订单：{choices}？" if chinese else f"Which order: {choices}?"
        asking = Request("ask_customer", {"question": question}, request.then, request.clause)
        return [asking] if choices else []
    if request.tool == "ask_customer":
        reply = fold(data)
        ids = [] if _intent(reply) == "look up" else _ID.findall(reply)
        return [_about_id(id.upper(), request.then, request.clause) for id in ids]
    if request.then == "refund":
        return [Request("refund_order", {"order_id": data["order_id"], "amount": data["total"]})]
    return [Request("quote_shipping", {name: data[name] for name in ("weight_kg", "destination")})]


def asks_for_more(question: str) -> bool:
    return bool(_MORE.fullmatch(fold(question)))


def asks_for_news(question: str) -> bool:
    return bool(_NEWS.fullmatch(fold(question)))


def _intent(clause: str) -> str | None:
    return next((name for name, pattern in _INTENTS.items() if pattern.search(clause)), None)


def _about_id(id: str, intent: str | None, clause: str) -> Request:
    if "-" in id and not id.startswith("ORD-"):
        if intent == "reserve":
            return Request("reserve_stock", {"sku": id, "quantity": _quantity(clause)})
        return Request("get_stock", {"sku": id})
    if intent == "refund":
        amount = _AMOUNT.search(_ID.sub(" ", clause))
        if amount is None:
            return Request("get_order", {"order_id": id}, then="refund")
        return Request("refund_order", {"order_id": id, "amount": float(amount[0])})
    if intent in ("shipping", "details"):
        return Request(
            "get_order", {"order_id": id}, then="quote" if intent == "shipping" else None
        )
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


def _about_the_shop(clause: str, intent: str | None, before: list[Request]) -> Request | None:
    """The call for a clause that has no id. `before` holds the last call so far, if any."""
    weight, place = _WEIGHT.search(clause), _PLACE.match(clause)
    if weight and place:
        arguments = {"weight_kg": float(weight[1]), "destination": place[1].title()}
        return Request("quote_shipping", arguments)
    if intent in _ELIGIBLE:
        return Request("list_orders", {"status": None, "after": None, "limit": 50}, intent, clause)
    status = next((name for name, zh in LABELS.items() if name in clause or zh in clause), None)
    if _EXPORT.search(clause):
        return (
            None
            if _INTENTS["look up"].match(clause)
            else Request("export_orders", {"status": status})
        )
    if _LIST.search(clause):
        return Request("list_orders", {"status": status, "after": None, "limit": None})
    search = _SEARCH.search(clause)
    goes_on_searching = not intent and any(each.tool == "search_products" for each in before)
    if not (search or goes_on_searching):  # as in "search for tea and pens"
        return None
    query = _FILLER.sub("", (search[1] or "") if search else clause).strip(" \"'“”")
    return Request("search_products", {"query": query, "after": None, "limit": None})
