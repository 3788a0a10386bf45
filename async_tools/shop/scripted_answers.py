"""How the scripted model words a tool's output, in English and in Chinese."""

from typing import Any

from async_tools_db.shipping import STANDARD_ZONE

from .scripted_failures import describe_failure

_SENTENCES = {
    "get_order_status": ("Order {order_id} is {status}.", "订单 {order_id} 的状态是{label}。"),
    "get_stock": ("{sku} has {in_stock} in stock.", "商品 {sku}（{name}）库存 {in_stock} 件。"),
    "get_order": (
        "Order {order_id} comes to ¥{total:.2f}, weighs {weight_kg:g} kg "
        "and goes to {destination}.",
        "订单 {order_id} 合计 {total:.2f} 元，重 {weight_kg:g} kg，寄往{destination}。",
    ),
    "quote_shipping": (
        "Shipping {weight_kg:g} kg to {destination} costs ¥{price:.2f}. {basis}",
        "{weight_kg:g} kg 寄往{destination}的运费是 {price:.2f} 元。"
        "计算依据：{zone}按固定运费，与重量无关。",
    ),
    "list_orders": ("{order_id} ({placed_on}) is {status}.", "{order_id}（{placed_on}）{label}。"),
    "search_products": (
        "{sku} {name_en}: ¥{price:.2f}, {in_stock} in stock.",
        "{sku} {name}：{price:.2f} 元，库存 {in_stock} 件。",
    ),
    "cancel_order": (
        "Order {order_id} is now {status}, and its items are back in stock.",
        "订单 {order_id} {label}，商品已退回库存。",
    ),
    "refund_order": (
        "Refunded ¥{refunded:.2f} for order {order_id}, and its items are back in stock.",
        "订单 {order_id} 已退款 {refunded:.2f} 元，商品已退回库存。",
    ),
    "reserve_stock": (
        "Reserved {reserved} of {sku}, which leaves {in_stock}.",
        "已预留 {sku} {reserved} 件，剩余 {in_stock} 件。",
    ),
    "export_orders": (
        "Your export is ready. Orders in it: {orders}.\n{csv}",
        "导出已完成，共 {orders} 个订单。\n{csv}",
    ),
}
_PAGES = {"list_orders": "orders", "search_products": "products"}


def introduction(chinese: bool) -> str:
    if chinese:
        return "你好！我是脚本模型，只认关键词。试试：“ORD-1002 的状态”“A100 的运费”或“搜索 茶”。"
    return (
        "Hello! I am a scripted model and know only keywords. "
        'Try "status of ORD-1002", "shipping for A100" or "search for tea".'
    )


def no_more(chinese: bool) -> str:
    return "没有更多了。" if chinese else "There are no more."


def no_news(chinese: bool) -> str:
    return "还没有新消息。" if chinese else "There is no news."


def not_understood(text: str, chinese: bool) -> str:
    return f"我没看懂“{text}”。" if chinese else f'I did not understand "{text}".'


def describe(tool: str, output: dict[str, Any], chinese: bool) -> str:
    if not output["ok"]:
        return describe_failure(tool, output["code"], output["error"], chinese)
    data = output["data"]
    if data is None:  # An operator has resolved it.
        return "操作已完成。" if chinese else "That has been done."
    if tool == "ask_customer":  # An answer that leads to a call is not described.
        return not_understood(data, chinese)
    sentence = _SENTENCES[tool][chinese]
    if data.get("zone") == STANDARD_ZONE:
        data = {**data, "zone": "其他地区"}
    if tool not in _PAGES:
        older = "更早的订单未导出。" if chinese else "Older orders are left out."
        return (sentence.format_map(data) + (older if data.get("has_older_orders") else "")).strip()
    lines = [sentence.format_map(row) for row in data[_PAGES[tool]]]
    if data["next_after"]:
        lines.append("还有更多，输入“更多”查看。" if chinese else 'There are more: say "more".')
    return "\n".join(lines) or ("没有找到。" if chinese else "I found none.")
