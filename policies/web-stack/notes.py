"""Keeps notes in PostgreSQL: POST adds one, and any request lists them."""

import os
from contextlib import closing
from typing import Any, Callable

import psycopg2

SOCKETS = os.path.abspath("state/run/database")


def application(request: dict[str, Any], respond: Callable[..., Any]) -> list[bytes]:
    with closing(psycopg2.connect(host=SOCKETS, dbname="postgres", user="notes")) as database:
        with database, database.cursor() as cursor:
            cursor.execute("create table if not exists notes (id serial, body text)")
            if request["REQUEST_METHOD"] == "POST":
                cursor.execute("insert into notes (body) values (%s)", [request["wsgi.input"].read().decode()])
            cursor.execute("select body from notes order by id")
            notes = [f"{body}\n".encode() for (body,) in cursor]
    respond("200 OK", [("Content-Type", "text/plain; charset=utf-8")])
    return notes
