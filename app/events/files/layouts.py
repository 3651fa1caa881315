"""What the values of a file with no header tell about it."""

from duckdb import DuckDBPyConnection

from app.events.files.dates import UNIX_FROM

ENOUGH_PAIRS = 200
REPLIES = 0.05  # Sources and destinations are one kind if this share of the pairs also occur the other way round,
OVER_CHANCE = 3  # and that is this many times what shared numbering alone would give.


def is_snap(duck: DuckDBPyConnection, width: int) -> bool:
    """Source, destination, perhaps a weight, and last the one column that looks like times."""
    if width not in (3, 4):
        return False
    values = "(SELECT * FROM cells LIMIT 1000)"

    def looks_like_times(at: int) -> bool:
        number = f"try_cast(replace(c{at}, ',', '.') AS DOUBLE)"
        dated = f"regexp_matches(c{at}, '^\\d{{1,4}}[-/.]\\d\\d?[-/.]\\d')"
        return bool(
            duck.sql(
                f"SELECT avg((coalesce({number} >= {UNIX_FROM}, false) OR {dated})::INT) > 0.9 FROM {values}"
            ).fetchall()[0][0]
        )

    def rises(at: int) -> bool:
        steps = (
            f"SELECT try_cast(c{at} AS DOUBLE) - lag(try_cast(c{at} AS DOUBLE)) OVER (ORDER BY row) AS step "
            f"FROM {values}"
        )
        return bool(
            duck.sql(f"SELECT min(step) >= 0 AND count(step) FILTER (step > 0) >= 20 FROM ({steps})").fetchall()[0][0]
        )

    timely = [at for at in range(width) if looks_like_times(at)]
    if len(timely) != 1:
        timely = [at for at in timely or range(width) if rises(at)]
    return timely == [width - 1]


def is_one_network(duck: DuckDBPyConnection, delimiter: str, width: int) -> bool:
    """Whether a SNAP-like file plainly has one kind of node. A table of ratings has the same columns, but two kinds."""
    ((pairs, replies, chance),) = duck.sql("""
        WITH pairs AS (SELECT DISTINCT src, dst FROM good WHERE src != dst),
            sent AS (SELECT src AS node, count(*) AS n FROM pairs GROUP BY ALL),
            received AS (SELECT dst AS node, count(*) AS n FROM pairs GROUP BY ALL)
        SELECT (SELECT count(*) FROM pairs),
            (SELECT count(*) FROM pairs SEMI JOIN pairs AS back ON pairs.src = back.dst AND pairs.dst = back.src),
            (SELECT sum(sent.n * received.n)::DOUBLE FROM sent JOIN received USING (node))
    """).fetchall()
    if pairs >= ENOUGH_PAIRS:
        return bool(replies >= max(REPLIES * pairs, OVER_CHANCE * ((chance or 0) / pairs) ** 2))
    # With too few rows to judge by, go by the forms that only SNAP's own files have.
    signed = width == 4 and duck.sql("SELECT min(try_cast(c2 AS DOUBLE)) < 0 FROM cells").fetchall()[0][0]
    return bool(signed or (width == 3 and delimiter == " "))
