"""Tells what kind of file this is, and loads it as a table."""

import lzma
import re
import shutil
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import fsspec
from duckdb import DuckDBPyConnection

from app import limits
from app.errors import InvalidError
from app.events.files.delimited import SAMPLE_LINES, load_delimited
from app.events.files.options import Options
from app.events.files.raw_table import RawTable
from app.events.files.structured import load_json, load_parquet
from app.events.files.workbooks import WORKBOOKS, write_as_csv


def load_table(duck: DuckDBPyConnection, path: Path, options: Options, scratch: Path) -> RawTable:
    if not path.is_file():
        raise InvalidError("there is no such file")
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        (scratch / "link").symlink_to(path.resolve())  # DuckDB would take * and [ in the name as a pattern
        return load_parquet(duck, scratch / "link")
    text = scratch / "text"
    if path.suffix.lower() in WORKBOOKS:
        write_as_csv(path, options.sheet, text)
        table = load_delimited(duck, text, _sample(text), replace(options, delimiter=",", quote='"'))
        return replace(table, kind="workbook")
    _copy_as_utf8(path, options.encoding, text)
    sample = _sample(text)
    opening = "".join(sample[:20]).lstrip()
    if re.match(r"([#/`].*\s+)*\{|\[\s*\{", opening):
        return load_json(duck, text, array=opening[0] == "[")
    return load_delimited(duck, text, sample, options)


def _copy_as_utf8(path: Path, encoding: str, text: Path) -> None:
    try:
        compression = fsspec.utils.infer_compression(path.name)
        with (
            fsspec.filesystem("file").open(path, "rt", compression=compression, encoding=encoding) as source,
            text.open("w", encoding="utf-8") as copy,
        ):
            shutil.copyfileobj(source, copy)
    except (UnicodeError, LookupError) as error:
        raise InvalidError(
            f"it cannot be read as {encoding.removesuffix('-sig')} ({error}): name its encoding with --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise InvalidError(f"it cannot be read: {error}") from None


def _sample(text: Path) -> list[str]:
    with text.open(encoding="utf-8") as file:
        sample = [line for line in (file.readline(limits.LINE_BYTES) for _ in range(SAMPLE_LINES)) if line]
    opening = "".join(sample[:20]).lstrip()
    if not opening:
        raise InvalidError("it is empty")
    if "\0" in opening:
        raise InvalidError("it is not text in this encoding: name its encoding with --encoding, such as utf-16")
    return sample
