"""How the scripted model words a call that did not succeed, in English and in Chinese."""

import re

from async_tools_db.orders import LABELS

_WRITES = {
    "cancel_order": ("The cancellation", "取消订单"),
    "reserve_stock": ("The reservation", "预留库存"),
    "refund_order": ("The refund", "退款"),
    "export_orders": ("The export", "导出"),
}
_BY_CODE = {
    "denied": (
        "{write} was declined, so nothing was changed.",
        "{write}未获批准，没有做任何更改。",
    ),
    "approval_required": (
        "{write} needs approval, so nothing was changed.",
        "{write}需要批准，没有做任何更改。",
    ),
    "awaiting_approval": (
        "{write} waits for a manager's approval. Nothing has changed yet.",
        "{write}正在等待经理批准，目前没有任何更改。",
    ),
    "answer_later": (
        '{write} has started. In a moment, ask "Any news?"',
        "{write}已开始，稍后可以问“有消息吗”。",
    ),
    "skipped": (
        "{write} was not tried, as an earlier request did not go through. Nothing was changed.",
        "之前的请求尚未完成，因此未执行{write}，没有做任何更改。",
    ),
    "outcome_unknown": (
        "{write} may or may not have taken effect. Please check before you ask again.",
        "无法确定{write}是否已生效，请先核实再重试。",
    ),
}
# The shop's tools refuse in English.
_IN_CHINESE = {
    r"Order (?P<id>.+) was not found\.": "找不到订单 {id}。",
    r"Product (?P<id>.+) was not found\.": "找不到商品 {id}。",
    r"Order (?P<id>.+) cannot be cancelled: it is already (?P<status>\w+)\.": (
        "订单 {id} {status}，无法取消。"
    ),
    r"Order (?P<id>.+) cannot be refunded: it is (?P<status>\w+)\.": (
        "订单 {id} 的状态是{status}，无法退款。"
    ),
    r"Cannot refund (?P<asked>.+) for (?P<id>.+): its total is (?P<total>.+)\.": (
        "订单 {id} 合计 {total} 元，无法退款 {asked} 元。"
    ),
    r"Cannot reserve (?P<asked>\d+) of (?P<id>.+): (?P<left>\d+) in stock\.": (
        "{id} 库存只有 {left} 件，无法预留 {asked} 件。"
    ),
    r"Exports are not available.*": "这里无法导出：需要运行记录。",
    r"This customer has no account.*": "这位顾客在本店没有账户。",
    r"The shop's database is unavailable.*": "数据库暂时不可用，没有做任何更改。",
}


def describe_failure(tool: str, code: str, error: str, chinese: bool) -> str:
    if tool in _WRITES and code in _BY_CODE:
        sentence = _BY_CODE[code][chinese].format(write=_WRITES[tool][chinese])
        reason = error.partition(": ")[2] if code == "denied" else ""
        return sentence + (reason and ("原因：" if chinese else " The reason: ") + reason)
    if tool == "ask_customer":
        return (
            "请告诉我订单号。" if chinese else "I got no answer. Please say which order you mean."
        )
    if not chinese:
        return error if code == "tool_error" else f"That did not work. {error}"
    for pattern, sentence in _IN_CHINESE.items():
        if match := re.fullmatch(pattern, error):
            parts = match.groupdict()
            return sentence.format_map({**parts, "status": LABELS.get(parts.get("status", ""))})
    return (
        "未能完成：数量或编号不符合要求。"
        if code == "invalid_arguments"
        else "未能完成，请稍后再试。"
    )
