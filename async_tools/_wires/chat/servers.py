"""What each Chat server needs that the others do not. Any other server gets the standard form."""

import re
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from urllib.parse import urlsplit

_HOSTS = {
    "openai": (".api.openai.com", ".azure.com"),
    "deepseek": (".deepseek.com",),
    "gemini": (".googleapis.com",),
    "mistral": (".mistral.ai",),
    "ollama": (".ollama.com",),
}
_OLLAMA_PORT = 11434
_MISTRAL_MODEL = re.compile("(mi[sx]|magis|minis|devs|codes|pix)tral", re.IGNORECASE)
_MISTRAL_ID = re.compile("[a-zA-Z0-9]{9}")
_OPENAI_MAX_ID = 40


@dataclass(frozen=True, slots=True)
class Server:
    id: str = ""
    """Marks what is to be sent back to this server alone."""
    make: str = ""
    has_mistral_rules: bool = False
    """They are the tokenizer's, so they hold whoever serves the model."""

    def call_id(self, given: str) -> str:
        """The id itself, or else one that this server takes."""
        if self.has_mistral_rules:
            return given if _MISTRAL_ID.fullmatch(given) else digest(given)[:9]
        return short_id(given) if self.make == "openai" and len(given) > _OPENAI_MAX_ID else given


@lru_cache(maxsize=256)
def server_at(base_url: str, model: str) -> Server:
    url = urlsplit(base_url)
    default = "ollama" if url.port == _OLLAMA_PORT else ""
    make = next((m for m, ends in _HOSTS.items() if f".{url.hostname}".endswith(ends)), default)
    known_as = digest(f"{url.hostname}:{url.port}{url.path}")[:12]
    return Server(known_as, make, make == "mistral" or bool(_MISTRAL_MODEL.search(model)))


def short_id(given: str) -> str:
    return f"call_{digest(given)[:24]}"


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
