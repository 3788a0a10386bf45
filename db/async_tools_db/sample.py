"""The sample shop's rows. All of them are made up."""

from .shipping import STANDARD_ZONE

DEFAULT_CUSTOMER = "sample-a"
OTHER_CUSTOMER = "sample-b"
CUSTOMERS = [(DEFAULT_CUSTOMER, "Sample account A"), (OTHER_CUSTOMER, "Sample account B")]

# sku, name, English name, price in cents, stock
PRODUCTS = [
    ("BAG-001", "帆布袋 100%棉", "Tote bag, 100% cotton", 3900, 40),
    ("BAG-002", "双肩背包", "Backpack", 19900, 7),
    ("BOOK-001", "异步编程入门书", "Async programming book", 5900, 12),
    ("BOOK-002", "数据库原理书", "Database book", 7900, 5),
    ("BOOK-003", "杭州旅行指南书", "Hangzhou guide book", 4500, 23),
    ("CABLE-001", "USB-C 数据线", "USB-C cable", 1900, 150),
    ("INK-001", "蓝色墨水", "Blue ink", 2200, 31),
    ("LAMP-001", "护眼台灯", "Desk lamp", 12900, 9),
    ("MUG-001", "陶瓷马克杯", "Ceramic mug", 3500, 18),
    ("NOTE-001", "方格笔记本", "Grid notebook", 1500, 64),
    ("NOTE-002", "便利贴", "Sticky notes", 600, 200),
    ("PEN-001", "黑色中性笔", "Black gel pen", 500, 120),
    ("PEN-002", "钢笔", "Fountain pen", 8900, 0),
    ("PEN-003", "荧光笔", "Highlighter pen", 700, 48),
    ("TEA-001", "龙井绿茶", "Longjing green tea", 9800, 15),
    ("TEA-002", "茉莉花茶", "Jasmine tea", 4800, 3),
]

# id, customer, status, placed on, destination, weight in kg, {sku: quantity}; oldest first
ORDERS = [
    ("ORD-0998", DEFAULT_CUSTOMER, "delivered", "2025-01-06", "杭州", 0.5, {"MUG-001": 1}),
    ("ORD-0999", DEFAULT_CUSTOMER, "cancelled", "2025-01-18", "杭州", 1.3, {"LAMP-001": 1}),
    ("ORD-1000", DEFAULT_CUSTOMER, "delivered", "2025-02-02", "成都", 0.6, {"TEA-001": 2}),
    ("ORD-1001", DEFAULT_CUSTOMER, "shipped", "2025-03-01", "上海", 0.7, {"BOOK-002": 1}),
    (
        "ORD-1002",
        DEFAULT_CUSTOMER,
        "processing",
        "2025-03-03",
        "北京",
        1.3,
        {"BOOK-001": 2, "PEN-001": 3},
    ),
    ("ORD-1003", DEFAULT_CUSTOMER, "processing", "2025-03-04", "深圳", 0.9, {"BAG-002": 1}),
    ("ORD-1004", DEFAULT_CUSTOMER, "shipped", "2025-03-04", "杭州", 0.8, {"NOTE-001": 4}),
    ("ORD-2001", OTHER_CUSTOMER, "processing", "2025-03-05", "广州", 0.3, {"TEA-002": 1}),
    ("ORD-2002", OTHER_CUSTOMER, "shipped", "2025-03-05", "杭州", 0.2, {"CABLE-001": 2}),
    (
        "A100",
        DEFAULT_CUSTOMER,
        "processing",
        "2025-03-06",
        "杭州",
        2.4,
        {"BOOK-003": 2, "LAMP-001": 1},
    ),
]

SHIPPING_RATES = [("杭州", 1200), (STANDARD_ZONE, 1800)]

# Spelled as `text.city_names` returns them.
PLACE_NAMES = [
    (name, "杭州")
    for name in (
        "杭州",
        "浙江杭州",
        "杭州hangzhou",
        "hangzhou",
        "hangzhou杭州",
        "hangzhouchina",
        "hangzhouzhejiang",
        "hangzhouzhejiangchina",
        "zhejianghangzhou",
    )
]
