"""Carries the development server's SQLite file over to a server with a newer schema.

The server creates its schema only in a file that does not exist, and never migrates one.
"""

import contextlib
import pathlib
import sqlite3

# A virtual table and its shadow tables are an index, which triggers fill.
_TABLES = """
    SELECT name FROM {0}.sqlite_master AS t WHERE type = 'table' AND NOT EXISTS (
        SELECT 1 FROM {0}.sqlite_master AS v
        WHERE v.sql LIKE 'CREATE VIRTUAL TABLE%' AND instr(t.name, v.name) = 1
    )
"""


def upgrade(stored: pathlib.Path, fresh: pathlib.Path) -> bool:
    """If `fresh` has a table or column that `stored` lacks, it takes its rows, and then its place.

    SQLite cannot add every kind of column to a table. Until the last step, no row of `stored`
    changes.
    """
    with contextlib.closing(sqlite3.connect(fresh)) as database:
        database.execute("ATTACH ? AS stored", [str(stored)])
        wanted, present = _columns(database, "main"), _columns(database, "stored")
        if all(columns.keys() <= present.get(t, {}).keys() for t, columns in wanted.items()):
            return False
        # Neither file may leave a write-ahead log, which would be taken for the other's.
        database.execute("PRAGMA journal_mode = DELETE").fetchall()
        with database:
            for table in wanted.keys() & present.keys():
                shared = (c for c, plain in wanted[table].items() if plain and c in present[table])
                names = ", ".join(f'"{column}"' for column in shared)
                database.execute(f'DELETE FROM main."{table}"')
                database.execute(
                    f'INSERT INTO main."{table}" ({names}) SELECT {names} FROM stored."{table}"'
                )
    fresh.replace(stored)
    return True


def _columns(database: sqlite3.Connection, schema: str) -> dict[str, dict[str, bool]]:
    """Each table's columns, and whether they take a value. A generated one does not."""
    query = "SELECT name, NOT hidden FROM pragma_table_xinfo(?, ?)"
    tables = database.execute(_TABLES.format(schema)).fetchall()
    return {table: dict(database.execute(query, [table, schema])) for (table,) in tables}
