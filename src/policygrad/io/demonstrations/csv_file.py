"""CSV files, as programs write them and as spreadsheets save them."""

import contextlib
import csv
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn, TextIO

import polars as pl

from policygrad.errors import UsageError
from policygrad.io.demonstrations.data_set import Table
from policygrad.io.demonstrations.names import Binding, plain
from policygrad.io.demonstrations.settings import ReadSettings

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # lines
LONGEST_HEADER = 2**22  # characters
SAMPLE_ROWS = 1000
MARKS = {"point": ".", "comma": ","}
PERHAPS_THOUSANDS = r"^[-+]?[1-9]\d{0,2}([.,]\d{3})+$"
WORDS = {
    spell(word): value
    for word, value in (("false", 0.0), ("true", 1.0))
    for spell in (str, str.title, str.upper)
}


class Header(NamedTuple):
    names: list[str]
    separator: str
    line: int  # from 1
    line_end: str


class CsvFile:
    def __init__(self, path: Path, settings: ReadSettings) -> None:
        self._path, self._settings = path, settings
        self.header = self._find_header()
        self._positions = {name: index for index, name in enumerate(self.header.names)}

    def table(self, binding: Binding) -> Table:
        try:
            return self._table(binding)
        except pl.exceptions.ComputeError as error:
            self._require_even_rows()
            raise UsageError(
                f"{self._path} is not well-formed CSV ({str(error).splitlines()[0]}). "
                'Look for a quotation mark (") in a cell that is not itself quoted.'
            ) from None

    def _table(self, binding: Binding) -> Table:
        rows, names, width = self._rows(), list(dict.fromkeys(binding.numeric)), len(self.header.names)
        mark = MARKS[self._settings.decimal or self._decimal(rows, names)]
        columns = [_number(self._cell(name), mark).alias(f"number {name}") for name in names]
        if binding.label is not None:
            columns.append(self._cell(binding.label).replace("", None).alias("label"))
        uneven = (pl.col(str(width - 1)) == "") | (pl.col(str(width)) != "")
        worded = pl.col("0").str.contains(r"^\p{L}")
        frame = rows.select("row", *columns, uneven=uneven, worded=worded).collect(engine="streaming")
        if frame["uneven"].any():
            self._require_even_rows()

        arrays = {name: frame[f"number {name}"] for name in names}
        if binding.label is not None:
            arrays.setdefault(binding.label, frame["label"].rank("dense"))
        faults = [(column.is_null().arg_max(), name) for name, column in arrays.items() if column.has_nulls()]
        if faults:
            index, name = min(faults)
            self._refuse_cell(rows, frame["row"][index or 0], name, mark)
        if frame.height > 1 and frame["worded"][-1] and frame["worded"].sum() == 1:
            problem = "only this last row starts with a word, as a row of totals does. Remove it."
            self._refuse(frame["row"][-1], self.header.names[0], problem)
        return Table(arrays, str(self._path), frame["row"].to_numpy())

    def _open(self) -> TextIO:
        return self._path.open(encoding="utf-8-sig", errors="replace", newline="")

    def _find_header(self) -> Header:
        """The line, and the separator, that give most of the wanted names. Titles may stand above it."""
        with self._open() as file:
            lines = list(itertools.islice(iter(lambda: file.readline(LONGEST_HEADER), ""), HEADER_WITHIN))
        if any("\0" in line for line in lines):
            raise UsageError(f"{self._path} is not UTF-8 text. Save it as CSV UTF-8.")
        chosen = {plain(name) for name in (*self._settings.obs, *self._settings.action)}

        def promise(header: Header) -> tuple[int, int]:
            names = set(map(plain, header.names))
            wanted = [name for name in names if name in chosen or name.split("_")[0] in ("obs", "action")]
            return len(wanted), len(header.names)

        headers = []
        for (number, line), separator in itertools.product(enumerate(lines, 1), SEPARATORS):
            with contextlib.suppress(csv.Error):  # under the wrong separator, a wide line is one huge cell
                names = next(_records([line], separator, strict=False))
                headers.append(Header(names, separator, number, "\r" if line.endswith("\r") else "\n"))
        header = max(headers, key=promise, default=None)
        if header is None or not header.names:
            raise UsageError(f"{self._path} has no header in its first {HEADER_WITHIN} lines.")
        return header

    def _rows(self) -> pl.LazyFrame:
        """The rows that are not blank, as text, with one spare column in which a surplus cell shows."""
        cells = [str(index) for index in range(len(self.header.names) + 1)]
        rows = pl.scan_csv(
            self._path.resolve(),
            glob=False,
            encoding="utf8-lossy",
            separator=self.header.separator,
            eol_char=self.header.line_end,
            has_header=False,
            skip_lines=self.header.line,
            schema=dict.fromkeys(cells, pl.String),
            empty_string_is_null=False,
            truncate_ragged_lines=True,
            extra_columns="ignore",
            missing_columns="insert",
        )
        rows = rows.select(pl.col(cells).fill_null("").str.strip_chars())
        return rows.with_row_index("row", self.header.line + 1).filter(pl.any_horizontal(pl.col(cells) != ""))

    def _cell(self, name: str) -> pl.Expr:
        return pl.col(str(self._positions[name]))

    def _decimal(self, rows: pl.LazyFrame, names: list[str]) -> str:
        """The mark that the first rows use. Neither `1,234` nor, outside plain CSV, `1.234` tells."""
        sample = rows.head(SAMPLE_ROWS).select("row", *map(self._cell, names)).collect().unpivot(index="row")
        marked = sample.filter(pl.col("value").str.contains(r"^[-+\d.,eE]*[.,][-+\d.,eE]*$")).sort("row")
        telling = marked["value"].filter(~marked["value"].str.contains(PERHAPS_THOUSANDS))
        if len(telling):
            return "comma" if telling.str.contains(r",[^.]*$").sum() > len(telling) / 2 else "point"
        for row, position, text in marked.iter_rows():
            if "," in text or self.header.separator != ",":
                fix = "Say which mark is decimal, with --decimal point or --decimal comma."
                self._refuse(row, self.header.names[int(position)], f"{text!r} may be thousands. {fix}")
        return "comma" if self.header.separator == ";" else "point"

    def _require_even_rows(self) -> None:
        """A row with a cell too many or too few may have every later value in the wrong column."""
        header, row = self.header, self.header.line
        named = _filled(header.names)
        with self._open() as file:
            records = _records(itertools.islice(file, header.line, None), header.separator, strict=True)
            try:
                for row, cells in enumerate(records, header.line + 1):
                    if any(cells) and (len(cells) < named or _filled(cells) > len(header.names)):
                        raise UsageError(
                            f"{self._path}, row {row}: it has {len(cells)} cells, and the header {named}. "
                            f"Mend or remove it. A cell that holds {header.separator!r} must be in quotes."
                        )
            except csv.Error as error:
                raise UsageError(
                    f"{self._path}, row {row + 1}: a quotation is not closed ({error})."
                ) from None

    def _refuse_cell(self, rows: pl.LazyFrame, row: int, name: str, mark: str) -> NoReturn:
        text = rows.filter(pl.col("row") == row).select(self._cell(name)).collect(engine="streaming").item()
        if not text:
            self._refuse(row, name, "the cell is blank. Fill it in, or remove the row.")
        form = f"Write plain numbers, such as -1234{mark}5"
        if ("," if mark == "." else ".") in text:
            form += ", with one decimal mark throughout (see --decimal)"
        self._refuse(row, name, f"{text[:40]!r} is not a number. {form}.")

    def _refuse(self, row: int, name: str, problem: str) -> NoReturn:
        raise UsageError(f"{self._path}, row {row}, column {name}: {problem}")


def _records(lines: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
        yield [cell.strip() for cell in cells]


def _filled(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not blank."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1]), 0)


def _number(text: pl.Expr, mark: str) -> pl.Expr:
    """Null where the text is no number."""
    digits = text if mark == "." else text.str.replace_many([",", "."], [".", "?"])
    return pl.coalesce(digits.cast(pl.Float64, strict=False), text.replace_strict(WORDS, default=None))
