"""Tell which server a client talks to, from its URL and the model's name."""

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
    "openrouter": (".openrouter.ai",),
}
_OLLAMA_PORT = 11434
_MISTRAL_MODEL = re.compile("(mi[sx]|magis|minis|devs|codes|pix)tral", re.IGNORECASE)
_OTHER_MODEL_ON_AZURE = re.compile(r"cohere|deepseek|grok|kimi|llama|\bphi-|qwen", re.IGNORECASE)
_ONE_CALL_MODEL = re.compile("llama.{0,2}3|gpt-oss", re.IGNORECASE)
_MISTRAL_ID = re.compile("[a-zA-Z0-9]{9}")
_OPENAI_MAX_ID = 40


@dataclass(frozen=True, slots=True)
class Server:
    id: str = ""
    """Marks the reasoning and signatures that are to be sent back to this server alone."""
    vendor: str = ""
    """Whose rules it follows: a key of `_HOSTS`, or empty if we do not know."""
    has_mistral_model: bool = False
    """Some of Mistral's rules are its tokenizer's, so they hold whoever serves the model."""
    has_gemini_model: bool = False
    takes_one_call_a_message: bool = False
    """Llama 3's chat template refuses a second call, and gpt-oss's leaves it out."""

    def call_id(self, given: str) -> str:
        """The id itself, or else one that this server takes."""
        if self.has_mistral_model:
            return given if _MISTRAL_ID.fullmatch(given) else _digest(given)[:9]
        return short_id(given) if self.vendor == "openai" and len(given) > _OPENAI_MAX_ID else given


@lru_cache(maxsize=256)
def server_at(base_url: str, model: str) -> Server:
    url = urlsplit(base_url)
    default = "ollama" if url.port == _OLLAMA_PORT else ""
    vendor = next((v for v, ends in _HOSTS.items() if f".{url.hostname}".endswith(ends)), default)
    is_mistral = vendor == "mistral" or bool(_MISTRAL_MODEL.search(model))
    # Azure also serves other makers' models, each behind a gateway with that maker's rules.
    if f"{url.hostname}".endswith(".azure.com"):
        vendor = "mistral" if is_mistral else "" if _OTHER_MODEL_ON_AZURE.search(model) else vendor
    server_id = _digest(f"{url.hostname}:{url.port}{url.path}")[:12]
    takes_one_call = bool(_ONE_CALL_MODEL.search(model))
    return Server(server_id, vendor, is_mistral, "gemini" in model.lower(), takes_one_call)


def short_id(given: str) -> str:
    """A call id that every API but Mistral's takes, and that is the same for the same text."""
    return f"call_{_digest(given)[:24]}"


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
