"""One table, read from a file as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from s3lightning.datasets.arrays import reading
from s3lightning.datasets.tables.options import TableOptions
from s3lightning.errors import InputError

_HEADER_ROWS = 50
_SAMPLE_ROWS = 1000
_DECIMAL = r"[-+]?\d*{mark}\d+(?:[eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_NUMBER_LIKE = r"[\W_]*\d[\d\W]*(?:[eE][-+]?\d+)?|[-+]?(?i:inf|infinity|nan)"


def column_key(name: object) -> str:
    """A column's name without regard to letter case and stray spaces."""
    return " ".join(str(name).split()).casefold()


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort as people do, with f2 before f10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))


class Table:
    """The rows of a CSV, TSV or Parquet file, without the blank ones.

    Args:
        path: The file, which may be compressed.
        options: How it is written.
        required: Columns that must exist, by the option that names each. They mark the header.
        text: Columns to keep exactly as written, besides the required ones.

    Attributes:
        frame: The cells, with columns under their ``column_key``. The index is the row's number as
            a spreadsheet shows it.
    """

    def __init__(
        self, path: Path, options: TableOptions, required: dict[str, str], text: Collection[str]
    ) -> None:
        self.path = path
        self._options = options
        self._decimal: str = options.decimal or "."
        with reading(path, "Check that it is whole, and that each row has one cell per column."):
            try:
                parquet = path.suffix.lower() == ".parquet"
                frame = self._read_parquet() if parquet else self._read_text(required, text)
            except UnicodeError as error:
                raise InputError(
                    f"{path.name} is not {options.encoding} text. Save it as UTF-8, or set "
                    "--data.tables.encoding, for example to cp1252 or utf-16."
                ) from error
        # A column without a name is a saved row index or a spreadsheet's margin.
        self.frame = frame.loc[:, frame.columns != ""]
        repeated = self.frame.columns[self.frame.columns.duplicated()]
        if len(repeated):
            raise InputError(f"{path.name} has two columns called {repeated[0]!r}. Rename one.")
        for option, name in required.items():
            self.column(name, option)
        blank = self.frame.index
        for name in self.frame:
            blank = blank[_as_text(self.frame[name].loc[blank]) == ""]
        self.frame = self.frame.drop(index=blank)

    def column(self, name: str, option: str) -> str:
        """The key of the column that ``--data.tables.<option>`` names, which must exist."""
        if column_key(name) not in self.frame:
            raise InputError(
                f"{self.path.name} has no column {name!r}, only {list(self.frame)[:20]}. Add it, "
                f"or set --data.tables.{option} to the right name."
            )
        return column_key(name)

    def optional_column(self, name: str | None, option: str) -> str | None:
        """Like ``column``, but without a name it is the column called ``option``, if any."""
        if name is None:
            return option if option in self.frame else None
        return self.column(name, option)

    def text(self, column: str) -> pd.Series:
        """A column as text without surrounding spaces; empty cells are ``""``."""
        return _as_text(self.frame[column_key(column)])

    def holds_lists(self, column: str) -> bool:
        """Whether the cells of a Parquet column are lists."""
        cells = self.frame[column]
        return cells.dtype == object and any(isinstance(c, np.ndarray) for c in cells.dropna()[:1])

    def holds_words(self, column: str) -> bool:
        """Whether a column has text, and nothing that could be meant as a number."""
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            return False
        values = self.text(column).drop_duplicates().str.lower()
        truths = values.isin(["true", "false", ""]).all()
        return not truths and not values.str.fullmatch(_NUMBER_LIKE).any()

    def numbers(self, column: str, fix: str, *, allow_empty: bool = False) -> np.ndarray:
        """A column of finite numbers, float32 ``[num_rows]``; any empty cells are NaN."""
        cells = self.frame[column]
        empty = cells.isna()
        if not pd.api.types.is_numeric_dtype(cells):
            text = self.text(column).str.lower().replace({"true": "1", "false": "0"})
            empty = text == ""
            text = text.str.replace("−", "-")
            if self._decimal == ",":
                text = text.str.replace(".", "?", regex=False).str.replace(",", ".")
            cells = pd.to_numeric(text, errors="coerce")
        with np.errstate(over="ignore"):
            values = cells.to_numpy(np.float32, na_value=np.nan)
        bad = ~np.isfinite(values) & ~(empty.to_numpy(bool) & allow_empty)
        example = f"-1234{self._decimal}5"
        self.refuse(bad, column, f"is not a finite number written like {example}. {fix}")
        return values

    def refuse(self, bad: Any, column: str, complaint: str) -> None:
        """If ``bad``, bool ``[num_rows]``, marks any row, raise an error that quotes the first."""
        rows = np.flatnonzero(bad)
        if len(rows):
            cell = _as_text(self.frame[column_key(column)].iloc[rows[:1]]).iloc[0]
            more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
            self._fail(f"{self.frame.index[rows[0]]}{more}", column, cell, complaint)

    def refuse_look_alikes(self, column: str, names: pd.Series, fix: str) -> None:
        """Refuse two names that differ only in letter case, spaces, a full stop or encoding.

        ``names`` are those in ``column``, indexed by row.
        """
        first: dict[str, str] = {}
        for row, name in names[names != ""].drop_duplicates().items():
            key = column_key(unicodedata.normalize("NFKC", name)).removesuffix(".")
            if (other := first.setdefault(key, name)) != name:
                spelt = f"{name!a} and {other!a} look like one name. Spell them alike, or {fix}."
                self._fail(row, column, name, f"has a twin: {spelt}")

    def _fail(self, row: object, column: str, cell: str, complaint: str) -> NoReturn:
        quoted = repr(cell[:80]) if cell else "an empty cell"
        raise InputError(f"{self.path.name}, row {row}, column {column!r}: {quoted} {complaint}")

    def _read_parquet(self) -> pd.DataFrame:
        frame = pd.read_parquet(self.path, dtype_backend="numpy_nullable")
        frame = frame.reset_index(drop=frame.index.names == [None])
        frame.index += 1
        return frame.rename(columns=column_key)

    def _read_text(self, required: dict[str, str], text: Collection[str]) -> pd.DataFrame:
        separator, header_row, names = self._find_header({*map(column_key, required.values())})
        text = {*map(column_key, [*required.values(), *text])}
        settings: dict[str, Any] = {
            "sep": separator,
            "skiprows": header_row,
            "names": range(len(names)),
            "index_col": False,
            "skipinitialspace": True,
        }

        def read(**more: Any) -> pd.DataFrame:
            frame = self._read_csv(na_values=[""], **settings, **more)
            frame.index += header_row + 1
            return frame.set_axis(names, axis="columns")

        if self._options.decimal is None:
            sample = read(dtype=str, nrows=_SAMPLE_ROWS)
            self._decimal = self._find_decimal(sample.loc[:, ~sample.columns.isin(text)], separator)
        as_text = {position: str for position, name in enumerate(names) if name in text}
        return read(dtype=as_text, decimal=self._decimal)

    def _read_csv(self, **settings: Any) -> pd.DataFrame:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # Cells would be dropped.
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Reported with its row later.
            return pd.read_csv(
                self.path,
                header=None,
                encoding=self._options.encoding,
                keep_default_na=False,
                skip_blank_lines=False,
                **settings,
            )

    def _find_header(self, required: set[str]) -> tuple[str, int, list[str]]:
        """The separator, number and names of the early row that looks most like the header."""
        lines = self._read_csv(
            sep="\x1f", names=[0], nrows=_HEADER_ROWS, dtype=str, quoting=csv.QUOTE_NONE
        )
        start = "\n".join(lines[0].fillna(""))
        candidates = [
            (separator, number, [*map(column_key, cells)])
            for separator in self._options.separator or ",;\t|"
            for number, cells in enumerate(
                csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True), start=1
            )
            if cells
        ]
        if not candidates:
            raise InputError(f"{self.path.name} is empty. It needs a header row at least.")
        return max(candidates, key=lambda row: (len(required & {*row[2]}), len(row[2]) > 1))

    def _find_decimal(self, sample: pd.DataFrame, separator: str) -> str:
        """Tell the decimal mark from numbers in which it cannot be separating thousands."""
        cells = _as_text(pd.Series(sample.to_numpy().ravel()))
        doubtful = cells.str.fullmatch(_THOUSANDS)
        for mark in ".,":
            if (cells.str.fullmatch(_DECIMAL.format(mark=f"[{mark}]")) & ~doubtful).any():
                return mark
        if separator != ";":  # Only files with semicolons are likely to say 1.000 for a thousand.
            doubtful &= cells.str.contains(",")
        if doubtful.any():
            row, column = divmod(doubtful.argmax(), sample.shape[1])
            self._fail(
                sample.index[row],
                sample.columns[column],
                cells[doubtful.argmax()],
                "may have a decimal mark or a thousands separator. Set --data.tables.decimal to "
                "'.' or ',', and save numbers without thousands separators.",
            )
        return "."


def _as_text(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_float_dtype(cells):  # Whole numbers become floats when some are missing.
        return cells.astype("string").fillna("").str.removesuffix(".0")
    return cells.astype("string").fillna("").str.strip()
