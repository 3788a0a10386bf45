"""What the demo shows, and the page offers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scene:
    title: str
    question: str
    also_in_series: bool = False
    also_prefetched: bool = False
    chats: int = 1
    """How many customers ask at once."""
    managers_edit: dict[str, object] | None = None
    """If a manager decides, after the run has ended: the arguments that the script changes."""
    customers_reply: str = ""
    """What the script answers if the customer is asked."""
    later_question: str | None = None
    """If the scene begins a job: what the customer asks once it has finished."""


SCENES = {
    "parallel": Scene(
        "An order and a stock level at once",
        "请告诉我订单 ORD-1002 的状态，以及商品 BOOK-001 的库存。",
    ),
    "chain": Scene(
        "A chain: the second call needs the first one's output",
        "查询订单 A100 的运费，并说明计算依据。",
        also_prefetched=True,
    ),
    "fan-out": Scene(
        "A wide fan-out, in series and then concurrent",
        "Details of ORD-0998, ORD-0999, ORD-1000, ORD-1001, ORD-1002, ORD-1003, ORD-1004, A100?",
        also_in_series=True,
    ),
    "batch": Scene(
        "A batch tool: calls that wait together share one query",
        "Stock of BOOK-001, BOOK-002, PEN-001, PEN-002, MUG-001 and TEA-001?",
    ),
    "crowd": Scene(
        "A shared tool: a crowd of chats is served by a few queries",
        "Stock of BOOK-001 and TEA-001?",
        chats=100,
    ),
    "failure": Scene(
        "One failing call among good ones",
        "Check ORD-1001, ORD-9999 and PEN-002.",
    ),
    "approval": Scene(
        "A write waits for approval, and the read after it waits for the write",
        "Cancel ORD-1002, then tell me the stock of BOOK-001.",
    ),
    "manager": Scene(
        "A refund waits for a manager, and the customer's chat goes on",
        "Refund ¥196 for ORD-1000, and check ORD-1001.",
        managers_edit={"amount": 150},
    ),
    "question": Scene(
        "A client tool: the run waits for the customer's answer",
        "Cancel my order.",
        customers_reply="ORD-1002",
    ),
    "export": Scene(
        "A slow job: the chat goes on, and hears of the result later",
        "Export my shipped orders.",
        later_question="Any news?",
    ),
}

EXAMPLES = [
    ("Calls in parallel", "Details of ORD-1001, ORD-1002, ORD-1003 and A100?"),
    ("A chain", "What is the shipping for order A100?"),
    ("A batch", "Stock of BOOK-001, BOOK-002, PEN-001 and MUG-001?"),
    ("One call fails", SCENES["failure"].question),
    ("A write to approve", SCENES["approval"].question),
    ("A write for the manager", "Refund ¥196 for ORD-1000."),
    ("A question for you", SCENES["question"].question),
    ("A slow export", SCENES["export"].question),
    ("In Chinese", SCENES["parallel"].question),
]
