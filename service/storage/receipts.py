"""The replies to writes that carried an Idempotency-Key."""

import time
import zlib
from dataclasses import dataclass

import sqlalchemy as sa

from service.runtime.errors import UnusableError
from service.storage.database import Database
from service.storage.tables import receipts

LIFETIME_SECONDS = 24 * 3600

_KEYED = receipts.c.key == sa.bindparam("k")
_FIND = sa.select(receipts.c.fingerprint, receipts.c.reply, receipts.c.expires).where(_KEYED)
_FORGET = receipts.delete().where(_KEYED, receipts.c.expires < sa.bindparam("now"))
_ADD = receipts.insert()


class AlreadyDoneError(Exception):
    """A request with the same key committed first."""


@dataclass(frozen=True)
class Receipt:
    """Written in the transaction that it vouches for. There is no "in progress" to get stuck."""

    key: str
    fingerprint: str

    def find(self, database: Database) -> bytes | None:
        with database.reading() as connection:
            row = connection.execute(_FIND, {"k": self.key}).first()
        if row is None or row.expires < time.time():
            return None
        if row.fingerprint != self.fingerprint:
            raise UnusableError(
                "idempotency_key_reused",
                "This Idempotency-Key was used for a different request. Use a new key.",
            )
        return zlib.decompress(row.reply)

    def record(self, connection: sa.Connection, reply: bytes) -> None:
        now = time.time()
        connection.execute(_FORGET, {"k": self.key, "now": now})
        row = {"key": self.key, "fingerprint": self.fingerprint, "expires": now + LIFETIME_SECONDS}
        try:
            connection.execute(_ADD, {**row, "reply": zlib.compress(reply, 1)})
        except sa.exc.IntegrityError:
            raise AlreadyDoneError from None


def forget_expired(connection: sa.Connection) -> None:
    connection.execute(receipts.delete().where(receipts.c.expires < time.time()))
