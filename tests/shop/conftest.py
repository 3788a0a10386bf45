import pytest

from async_tools.shop.exports import Shop
from async_tools_db import seed


@pytest.fixture
def shop_path(tmp_path):
    path = tmp_path / "shop.db"
    seed(path)
    return path


@pytest.fixture
async def db(shop_path):
    async with Shop(shop_path) as db:
        yield db
