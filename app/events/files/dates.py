"""Reads a column of times. One spelling of dates must fit the whole file, and fit it in only one way."""

from duckdb import DuckDBPyConnection

from app.errors import InvalidError
from app.events.files.options import Options
from app.events.files.raw_table import literal
from model.numbers import MOSTLY
from model.times import MILLISECONDS_FROM

UNITS = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1, "minutes": 60e6, "hours": 3600e6}
UNITS |= {"days": 86400e6, "excel": 86400e6}
UNIX_FROM = 10**8  # 1973. A smaller number counts from some other start, in a unit that the file does not give.
FEW_TICKS, MANY_ROWS = 10_000, 1000
EXCEL_1970 = 25569
ORDERS = {"dmy": ["%d %m %y", "%d %m %Y"], "mdy": ["%m %d %y", "%m %d %Y"], "ymd": ["%y %m %d"]}
NAMED = [
    f"{start} {year}" for month in ("%b", "%B") for start in (f"%d {month}", f"{month} %d") for year in ("%y", "%Y")
]
COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by the number of digits
ZONE = r"(?:z|(?:utc|gmt)? *(?:([+-])(\d\d?):?(\d\d)?)?)"
CLOCK = rf"[t ,_]+(?:at )?(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? *(?:([ap])\.?m\.?)? *{ZONE}$"
WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? *"


def read_times(duck: DuckDBPyConnection, source: str, text: str, name: str, options: Options) -> None:
    """Make the table `name` (row, micros) from an expression over `source`, with NULL for what cannot be read."""
    duck.execute(f"CREATE OR REPLACE TABLE written AS SELECT row, {text} AS text FROM {source}")
    if options.time_format and options.time_format not in UNITS:
        if "%" not in options.time_format:
            raise InvalidError(f"--time-format takes {', '.join(UNITS)}, or a pattern such as %d/%m/%Y")
        micros = f"epoch_us(try_strptime(text, {literal(options.time_format)}))"
        duck.execute(f"CREATE TABLE {name} AS SELECT row, {micros} AS micros FROM written")
        return
    duck.execute(f"""
        CREATE OR REPLACE TABLE parts AS
        SELECT row, text, number, CASE WHEN number IS NULL THEN regexp_replace(lowered, {literal(CLOCK)}, '') END
            AS day,
            CASE WHEN number IS NULL THEN regexp_extract(lowered, {literal(CLOCK)}, ['h', 'm', 's', 'half', 'sign',
                'zh', 'zm']) END AS clock
        FROM (SELECT *, lower(regexp_replace(text, '[\u00a0\u202f]', ' ', 'g')) AS lowered, {_number()} AS number
            FROM written)
    """)
    _read_days(duck, options)
    hour = "CASE WHEN clock.half = '' THEN whole(clock.h) ELSE whole(clock.h) % 12 + 12 * (clock.half = 'p')::INT END"
    zone = "(whole(clock.zh) * 60 + whole(clock.zm)) * CASE clock.sign WHEN '-' THEN -1 ELSE 1 END"
    seconds = "coalesce(try_cast(replace(clock.s, ',', '.') AS DOUBLE), 0)"
    sound = (
        f"whole(clock.h) <= CASE WHEN clock.half = '' THEN 24 ELSE 12 END AND whole(clock.m) < 60 AND {seconds} < 61"
    )
    duck.execute("CREATE OR REPLACE MACRO whole(digits) AS coalesce(try_cast(digits AS BIGINT), 0)")
    duck.execute(f"""
        CREATE TABLE {name} AS SELECT row, CASE WHEN number IS NOT NULL THEN {_from_number(duck, options)}
            WHEN {sound} THEN midnight + (({hour}) * 60 + whole(clock.m) - {zone}) * 60000000 + round({seconds} *
                1e6)::BIGINT END AS micros
        FROM parts LEFT JOIN days USING (day)
    """)


def require_unit(duck: DuckDBPyConnection, name: str, *, named_as_seconds: bool) -> None:
    """After `read_times`: small numbers are seconds only if the name says so and they do not look like steps."""
    ((rows, ticks, largest, whole),) = duck.sql(
        "SELECT count(*), approx_count_distinct(number), max(number), bool_and(number = floor(number)) "
        "FROM parts WHERE number IS NOT NULL"
    ).fetchall()
    ((taken_for_seconds,),) = duck.sql(f"SELECT median(abs(micros)) < {UNIX_FROM * 1e6} FROM times").fetchall()
    like_steps = whole and rows >= max(MANY_ROWS, 10 * ticks) and largest < FEW_TICKS
    if rows and taken_for_seconds and (like_steps or not named_as_seconds):
        raise InvalidError(
            f"{name} counts up to {largest:,.0f}, in a unit that the file does not give: "
            "say which with --time-format seconds, minutes, hours or days"
        )


def _number() -> str:
    grouped = (
        r"regexp_full_match(text, '\d{1,3}(,\d{3}){2,}(\.\d+)?')",
        r"regexp_full_match(text, '\d{1,3}([. ]\d{3}){2,}(,\d+)?')",
    )
    digits = (
        f"CASE WHEN {grouped[0]} THEN replace(text, ',', '') WHEN {grouped[1]} THEN regexp_replace(text, '[. "
        "]', '', 'g') ELSE text END"
    )
    return f"try_cast(replace({digits}, ',', '.') AS DOUBLE)"


def _from_number(duck: DuckDBPyConnection, options: Options) -> str:
    if unit := options.time_format:
        return f"try_cast((number - {EXCEL_1970 if unit == 'excel' else 0}) * {UNITS[unit]} AS BIGINT)"
    patterns = " ".join(f"WHEN {size} THEN try_strptime(text, '{pattern}')" for size, pattern in COMPACT.items())
    compact = f"CASE length(text) {patterns} END"
    compact = f"CASE WHEN year({compact}) BETWEEN 1900 AND 2100 THEN {compact} END"
    ((dates, serials, rounded),) = duck.sql(f"""
        SELECT count({compact}) > {MOSTLY} * count(*), avg((number BETWEEN 32000 AND 55000)::INT) > {MOSTLY},
            min(text) FILTER (regexp_full_match(text, '\\d[.,]\\d{{1,5}}E\\+\\d+'))
        FROM parts WHERE number IS NOT NULL
    """).fetchall()
    if rounded:
        raise InvalidError(
            f"a spreadsheet has rounded times such as {rounded}: export them as whole numbers, "
            "or accept them with --time-format seconds"
        )
    if serials:
        raise InvalidError(
            "the times could be spreadsheet dates or seconds: "
            "say which with --time-format excel or --time-format seconds"
        )
    if dates:
        return f"epoch_us({compact})"
    size = MILLISECONDS_FROM
    scale = (
        f"CASE WHEN abs(number) < {size} THEN 1e6 WHEN abs(number) < {size * 1e3} THEN 1e3 "
        f"WHEN abs(number) < {size * 1e6} THEN 1 ELSE 1e-3 END"
    )
    return f"try_cast(number * {scale} AS BIGINT)"


def _read_days(duck: DuckDBPyConnection, options: Options) -> None:
    """Make the table `days` (day, midnight)."""
    words = f"regexp_replace(regexp_replace(day, {literal(WEEKDAY)}, ''), '(\\d)(st|nd|rd|th)', '\\1')"
    words = f"trim(regexp_replace(regexp_replace({words}, 'sept\\b', 'sep'), '[-/., ]+', ' ', 'g'))"
    ordered = ", ".join(f"try_strptime(words, {formats}) AS {order}" for order, formats in ORDERS.items())
    duck.execute(f"""
        CREATE OR REPLACE TABLE readings AS
        SELECT day, {ordered}, CASE WHEN regexp_matches(words, '^\\d{{4}} ')
            THEN try_strptime(words, ['%Y %m %d', '%Y %b %d'])
            ELSE try_strptime(words, {NAMED}) END AS clear
        FROM (SELECT day, {words} AS words FROM (SELECT DISTINCT day FROM parts WHERE day IS NOT NULL))
    """)
    order = options.date_order or _only_order(duck)
    duck.execute(
        f"CREATE OR REPLACE TABLE days AS SELECT day, epoch_us(coalesce(clear, {order})) AS midnight FROM readings"
    )


def _only_order(duck: DuckDBPyConnection) -> str:
    rows = duck.sql(
        "SELECT day, dmy, mdy, ymd FROM readings WHERE clear IS NULL AND coalesce(dmy, mdy, ymd) IS NOT NULL "
        "ORDER BY day"
    ).fetchall()
    written = [day for day, *_ in rows]
    readings = {order: [moments[at] for _, *moments in rows] for at, order in enumerate(ORDERS)}
    if not any("-" in day for day in written):  # A two-digit year comes first only in dates written with hyphens.
        del readings["ymd"]
    fitting = [order for order, moments in readings.items() if all(moments)]
    if fitting and all(readings[order] == readings[fitting[0]] for order in fitting):
        return fitting[0]
    if fitting:
        day = next(day for at, day in enumerate(written) if len({readings[order][at] for order in fitting}) > 1)
        raise InvalidError(
            f"dates such as {day} can be read with the day or the month first: "
            f"say which with --date-order {' or '.join(fitting)}"
        )
    examples = {written[moments.index(None)] for moments in readings.values()}
    raise InvalidError(
        f"the dates mix day-first and month-first, as in {' and '.join(sorted(examples))}: mend them, "
        "or choose with --date-order dmy or mdy"
    )
