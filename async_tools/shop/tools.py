"""The shop's tools. `deps` is an open `Shop`, and `user` is the customer's id."""

import logging
from collections.abc import Awaitable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

import async_tools as at
from async_tools_db import Database, DatabaseError, Refused, orders, products, shipping, text
from async_tools_db.pool import Record

from .exports import Export, Shop

INSTRUCTIONS = (
    "You are a shop assistant. Use the tools for facts about orders, stock and shipping. "
    "Make independent calls together. Answer in the user's language."
)


def _clean_id(value: object) -> object:
    return text.clean_id(value) if isinstance(value, str) else value


def _fold(value: object) -> object:
    return text.fold(value) if isinstance(value, str) else value


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be blank")
    return value.strip()


# Ids are cleaned in the type, so that `key` and the approver see what the tool sees.
Id = Annotated[str, Field(min_length=1, max_length=32), BeforeValidator(_clean_id)]
Cursor = Annotated[str, Field(max_length=32), BeforeValidator(_clean_id)]
Place = Annotated[str, Field(max_length=200), AfterValidator(_not_blank)]
PageSize = Annotated[int, Field(ge=1, le=50)]
Reply = Annotated[str, Field(max_length=200), AfterValidator(_not_blank)]
Status = Annotated[orders.Status, BeforeValidator(_fold)]


@at.batch_tool
async def get_order_status(
    ctx: at.Context[Database], order_id: list[Id]
) -> list[Record | at.ToolError]:
    """Get the status of an order."""
    found = await orders.statuses(ctx.deps, _customer(ctx), order_id)
    return [
        status or at.ToolError(orders.missing(wanted))
        for wanted, status in zip(order_id, found, strict=True)
    ]


# Stock is the same for every customer, so one query can serve all the chats that wait.
@at.batch_tool(shared=True)
async def get_stock(ctx: at.Context[Database], sku: list[Id]) -> list[Record | at.ToolError]:
    """Get the stock level of one product SKU."""
    found = await products.stock_levels(ctx.deps, sku)
    return [
        level or at.ToolError(products.missing(wanted))
        for wanted, level in zip(sku, found, strict=True)
    ]


@at.read_tool
async def get_order(ctx: at.Context[Database], order_id: Id) -> Record:
    """Get an order's items, total, weight_kg and destination."""
    order = await _answer(orders.details(ctx.deps, _customer(ctx), order_id))
    ctx.prefetch("quote_shipping", weight_kg=order["weight_kg"], destination=order["destination"])
    return order


@at.read_tool
async def quote_shipping(
    ctx: at.Context[Database],
    weight_kg: Annotated[float, Field(gt=0, le=1000)],
    destination: Place,
) -> Record:
    """Quote the shipping cost for a weight and city. For an order, get_order gives both."""
    return await shipping.quote(ctx.deps, weight_kg, destination)


@at.read_tool
async def list_orders(
    ctx: at.Context[Database],
    status: Status | None = None,
    after: Cursor | None = None,
    limit: PageSize = 10,
) -> Record:
    """List the customer's orders, newest first. For the next page, pass next_after as after."""
    return await _answer(orders.page(ctx.deps, _customer(ctx), status, after, limit))


@at.read_tool
async def search_products(
    ctx: at.Context[Database],
    query: Annotated[str, Field(max_length=200)],
    after: Cursor | None = None,
    limit: PageSize = 10,
) -> Record:
    """Find products by keywords in their names. For the next page, pass next_after as after."""
    return await products.search(ctx.deps, query, after, limit)


@at.client_tool
def ask_customer(question: Annotated[str, Field(min_length=1, max_length=500)]) -> Reply:
    """Ask the customer for what a call needs and they have not said, such as which order."""
    raise AssertionError("the customer answers this, so it never runs")


@at.write_tool(key="order_id", idempotent=True)
async def cancel_order(ctx: at.Context[Database], order_id: Id) -> Record:
    """Cancel an order that has not shipped."""
    return await _answer(orders.cancel(ctx.deps, _customer(ctx), order_id, key=_key(ctx)))


@at.write_tool(key="sku", idempotent=True)
async def reserve_stock(
    ctx: at.Context[Database], sku: Id, quantity: Annotated[int, Field(ge=1, le=10_000)]
) -> Record:
    """Reserve a quantity of a product for the customer."""
    return await _answer(products.reserve(ctx.deps, _customer(ctx), sku, quantity, key=_key(ctx)))


# A manager may take a day, so the chat goes on while this waits. The model is asked for an amount,
# because the manager has to see the sum. A call that an older release stored has None, for all.
@at.write_tool(key="order_id", idempotent=True, pause=False)
async def refund_order(
    ctx: at.Context[Database],
    order_id: Id,
    amount: Annotated[float, Field(ge=0.01, le=1_000_000)] | SkipJsonSchema[None],
) -> Record:
    """Take a shipped or delivered order back, and refund an amount in CNY, up to its total."""
    return await _answer(orders.refund(ctx.deps, _customer(ctx), order_id, amount, key=_key(ctx)))


# Only a write can return `Later`. This one changes nothing in the shop, so it needs no approval.
@at.write_tool(approval=False)
async def export_orders(ctx: at.Context[Shop], status: Status | None = None) -> at.Later[Export]:
    """Start an export of the customer's newest orders as CSV. It takes a while."""
    if ctx.deps.exporter is None:
        raise at.ToolError("Exports are not available here: they need a journal.")
    assert ctx.ticket, "the executor gives every write a ticket"
    ctx.deps.exporter.submit(ctx.ticket, _customer(ctx), status)
    return at.Later(pause=False)


TOOLS: list[Any] = [
    get_order_status,
    get_stock,
    get_order,
    quote_shipping,
    list_orders,
    search_products,
    cancel_order,
    reserve_stock,
    refund_order,
    ask_customer,
    export_orders,
]
MANAGER = "manager"
FOR_THE_MANAGER = {"refund_order"}
"""The writes that a customer may ask for, but not approve."""


def _customer(ctx: at.Context[Database]) -> str:
    if ctx.user is None:
        raise at.ToolError("No customer is signed in.")
    return ctx.user


def _key(ctx: at.Context[Database]) -> str:
    assert ctx.idempotency_key, "the executor gives every write a key"
    return ctx.idempotency_key


async def _answer(work: Awaitable[Record]) -> Record:
    """Tell the model of the failures after which nothing has changed."""
    try:
        return await work
    except Refused as refusal:
        raise at.ToolError(str(refusal)) from refusal
    except DatabaseError as error:
        # The message holds a path, which is not the model's business.
        logging.getLogger(__name__).error("%s", error)
        raise at.ToolError("The shop's database is unavailable. Nothing changed.") from error
