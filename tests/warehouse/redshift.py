"""A stand-in for Redshift: PostgreSQL with its string escapes, behind a cursor that refuses what Redshift lacks."""

import re

import psycopg2.extensions

from cronload.warehouse.redshift import Redshift

MISSING = re.compile(
    r"from stdin|on conflict|returning|on commit|savepoint|advisory|create (unique )?index|truncate|jsonb|json_agg"
    r"|bytea|\buuid\b|array\[|to_reg|set local|distinct from|alter column|add column.*add column|\btext\b|toast_",
    re.IGNORECASE,
)


class Cursor(psycopg2.extensions.cursor):
    def execute(self, sql, params=None):
        text = sql.decode() if isinstance(sql, bytes) else sql
        assert len(text.encode()) <= 16 * 2**20
        assert not MISSING.search(re.sub(r"'[^']*'|\"[^\"]*\"", "", text)), text
        return super().execute(sql, params)

    def copy_expert(self, *arguments):
        raise AssertionError("Redshift cannot COPY from a client")


def stand_in(url, monkeypatch):
    real = Redshift.open

    def restricted(self):
        connection = real(self)
        connection.cursor().execute("set standard_conforming_strings = off; set timezone = 'UTC'")
        connection.cursor_factory = Cursor
        return connection

    monkeypatch.setattr(Redshift, "open", restricted)
    return url.replace("postgresql://", "redshift://")
