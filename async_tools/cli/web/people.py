"""Who a request is from, and whose writes they may decide on."""

import secrets

import async_tools as at

from ..application import Application
from ..errors import CommandError
from .tokens import Tokens

_MADE = "decider-"


class People:
    """Without tokens a request is the one user's, and each decider is given a token."""

    def __init__(
        self, app: Application, tokens: Tokens | None, user: str | None, deciders: list[str]
    ) -> None:
        self._app = app
        self._only_user = None if tokens else app.user(user)
        self._deciders = [app.spell(decider) for decider in deciders]
        if not (tokens or deciders) and app.default_decider:
            self._deciders = [app.default_decider]
        self.made_tokens = {
            decider: _MADE + secrets.token_urlsafe(18) for decider in self._deciders if not tokens
        }
        if not all(name.isprintable() and set(name).isdisjoint("=,#'\"") for name in deciders):
            raise CommandError("a --decider's name cannot hold = , # or a quote")
        entries = "\n".join(f"{decider}={token}" for decider, token in self.made_tokens.items())
        try:
            self._tokens = Tokens(entries) if entries else tokens
        except ValueError as error:
            raise CommandError(f"--decider: {error}") from error

    @property
    def need_tokens(self) -> bool:
        return self._only_user is None

    async def check(self) -> None:
        users = self._tokens.users if self._tokens else []
        for decider in self._deciders:
            if decider not in users:
                raise CommandError(f"--decider {decider} has no token")
        if self._only_user:
            await self._app.require_user(self._only_user, repr(self._only_user))
        for number, user in enumerate(users, 1):
            if user not in self._deciders:
                # An entry that is the wrong way round has its token where the user belongs.
                await self._app.require_user(user, f"for token entry {number}")

    def user(self, authorization: str) -> str | None:
        # A decider's token from before a restart must not pass for the one user's.
        anyone = None if _MADE in authorization else self._only_user
        return (self._tokens.user(authorization) if self._tokens else None) or anyone

    @property
    def lack_a_decider(self) -> bool:
        """Whether the application has writes that only a decider can approve, and there is none."""
        return bool(self._app.default_decider) and not self._deciders

    def may_decide(self, user: str, owner: str, pending: at.Pending) -> bool:
        is_owners = self._app.owner_decides(pending, there_are_deciders=bool(self._deciders))
        if is_owners or pending.kind == "client":
            return user == owner
        return user in self._deciders
