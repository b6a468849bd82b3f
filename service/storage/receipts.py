"""The replies to writes that carried an Idempotency-Key."""

import time
import zlib
from dataclasses import dataclass

import sqlalchemy as sa

from service.runtime.errors import UnusableError
from service.storage.database import run

LIFETIME_SECONDS = 24 * 3600

_FIND = "SELECT fingerprint, reply FROM receipts WHERE key = :key AND expires >= :now"
_ADD = f"""INSERT INTO receipts (key, fingerprint, expires, reply)
    VALUES (:key, :fingerprint, :now + {LIFETIME_SECONDS}, :reply)
    ON CONFLICT (key) DO UPDATE
    SET fingerprint = :fingerprint, expires = excluded.expires, reply = :reply
    WHERE receipts.expires < :now RETURNING 1"""


class AlreadyDoneError(Exception):
    """A request with the same key committed first, and got this reply."""

    def __init__(self, reply: bytes) -> None:
        self.reply = reply


@dataclass(frozen=True)
class Receipt:
    """Written in the transaction that it vouches for. There is no "in progress" to get stuck."""

    key: str
    fingerprint: str

    def check_unused(self, connection: sa.Connection) -> None:
        for fingerprint, reply in run(connection, _FIND, key=self.key, now=time.time()):
            if fingerprint == self.fingerprint:
                raise AlreadyDoneError(zlib.decompress(reply))
            raise UnusableError(
                "idempotency_key_reused",
                "This Idempotency-Key was used for a different request. Use a new key.",
            )

    def record(self, connection: sa.Connection, reply: bytes) -> None:
        row = {"key": self.key, "fingerprint": self.fingerprint, "reply": zlib.compress(reply, 1)}
        while not run(connection, _ADD, now=time.time(), **row):
            self.check_unused(connection)


def forget_expired(connection: sa.Connection) -> None:
    run(connection, "DELETE FROM receipts WHERE expires < :now", now=time.time())
