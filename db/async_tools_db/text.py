"""One spelling for text that people type in many ways."""

import re
import unicodedata

# Chat models and word processors like typographic dashes and zero-width characters.
_TYPOGRAPHY = str.maketrans(
    "\u2010\u2012\u2013\u2014\u2212", "-----", "\u00ad\u200b\u200c\u200d\u2060\ufeff"
)
_PROVINCE = re.compile(r"^(?:中国)?(?:\w{2,3}省)?")
_CITY_SUFFIX = re.compile(r"市.*|city$|shi$")


def fold(text: str) -> str:
    """Lower case, half width, plain hyphens, single spaces."""
    plain = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return " ".join(plain.casefold().split())


def clean_id(text: str) -> str:
    """An order id or SKU as it is stored."""
    return fold(text).replace(" ", "").upper()


def city_names(address: str) -> list[str]:
    """What may be a city in an address: 浙江省杭州市西湖区 gives 杭州."""
    # Decomposing splits the tone marks off pinyin, and `\W` then drops them.
    parts = re.split("[,、/()]", unicodedata.normalize("NFKD", fold(address)))
    return [_CITY_SUFFIX.sub("", _PROVINCE.sub("", re.sub(r"\W", "", part))) for part in parts]
