"""Turns one sheet of a workbook into CSV, so that it is judged as any other table is."""

import csv
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from app.errors import InvalidError
from model.numbers import EXACT_DIGITS

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _written(cell: object) -> object:
    """A workbook stores every number as a float, so a whole one that is too long has lost its last digits."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < 10**EXACT_DIGITS else f"{cell:.{EXACT_DIGITS}E}"
    return cell


def write_as_csv(path: Path, wanted: str | None, target: Path) -> None:
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if wanted:
                chosen = [name for name in names if name == wanted]
                chosen = chosen or [name for at, name in enumerate(names, 1) if str(at) == wanted]
            else:
                chosen = [name for name in names if book.get_sheet_by_name(name, load_merged_cells=False).height]
            if len(chosen) != 1:
                raise InvalidError(f"choose a sheet with --sheet. The sheets are: {', '.join(chosen or names)}")
            with target.open("w", encoding="utf-8", newline="") as file:
                rows = book.get_sheet_by_name(chosen[0], load_merged_cells=False).iter_rows()
                csv.writer(file, lineterminator="\n").writerows(map(_written, row) for row in rows)
    except CalamineError as error:
        raise InvalidError(f"it cannot be read as a workbook: {error}") from None
