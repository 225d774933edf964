"""Who gets in: a caller with the token, or a browser that has signed in with it.

The cookie is an expiry time signed with the token. It opens only this page, outlives a restart of
the master, and is void once the token changes.

A browser sends that cookie with requests made by pages on the host's other ports and on sibling
domains too, whatever SameSite says. So an action also needs the cookie's proof, which the page reads
from the master and another origin cannot.
"""

import hmac
import time

from aiohttp import web

SIGNED_IN_FOR_S = 7 * 24 * 3600


def _same(offered: str, expected: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), expected.encode())


class Access:
    def __init__(self, token: str, secure: bool) -> None:
        self._token = token
        self._secure = secure
        # Cookies ignore ports, so two masters on one host need a name each.
        self.cookie_name = f"{'__Host-' if secure else ''}croupier-{self._sign('name')[:8]}"

    def _sign(self, text: str) -> str:
        message = f"croupier web page: {text}".encode(errors="replace")
        return hmac.new(self._token.encode(), message, "sha256").hexdigest()

    def is_token(self, offered: str) -> bool:
        return _same(offered.strip(), self._token)

    def cookie(self, now: float) -> str:
        expiry = str(int(now) + SIGNED_IN_FOR_S)
        return f"{expiry}.{self._sign(expiry)}"

    def allows(self, request: web.Request) -> bool:
        scheme, _, offered = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(offered):
            return True
        expiry, _, signature = request.cookies.get(self.cookie_name, "").partition(".")
        signed = _same(signature, self._sign(expiry))
        return signed and expiry.isdecimal() and int(expiry) > time.time()

    def proof(self, request: web.Request) -> str:
        return self._sign(f"proof for {request.cookies.get(self.cookie_name, '')}")

    def is_proven(self, request: web.Request) -> bool:
        """Asked of the token's bearer too, since a proxy may add that header to any request."""
        return _same(request.query.get("proof", ""), self.proof(request))

    def set_cookie(self, response: web.StreamResponse, *, signed_in: bool) -> None:
        response.set_cookie(
            self.cookie_name,
            self.cookie(time.time()) if signed_in else "",
            max_age=SIGNED_IN_FOR_S if signed_in else 0,
            httponly=True,
            samesite="Strict",
            secure=self._secure,
        )
