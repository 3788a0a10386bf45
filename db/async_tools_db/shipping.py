"""Shipping prices: a flat rate for each zone."""

import json

from .pool import Database, Record
from .text import city_names

STANDARD_ZONE = "standard"


async def quote(db: Database, weight_kg: float, destination: str) -> Record:
    [(zone, price_cents)] = await db.read(
        """SELECT zone, price_cents FROM shipping_rates WHERE zone = coalesce(
            (SELECT zone FROM json_each(?) AS wanted CROSS JOIN place_names ON name = wanted.value),
            ?)""",
        json.dumps(city_names(destination)),
        STANDARD_ZONE,
    )
    applies_to = "places with no rate of their own" if zone == STANDARD_ZONE else zone
    return {
        "destination": destination,
        "weight_kg": weight_kg,
        "price": price_cents / 100,
        "currency": "CNY",
        "zone": zone,
        "basis": f"Flat rate for {applies_to}, whatever the weight.",
    }
