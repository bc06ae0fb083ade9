"""Reads a file as a kubectl dump or as CSV, and says plainly what is wrong with it, and where."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tonnage.model.errors import quoted
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.validation_messages import describe_mismatch
from tonnage.runtime.yaml_reader import parse_yaml_dump
from tonnage_simulate.errors import InputError

T = TypeVar("T")

_MAX_BYTES = 1 << 30
_TOTALS = "total", "totals", "grand total", "sum"
# A dump starts with a bracket, or with a key and its colon, perhaps after comments and `---`.
_DUMP = re.compile(r"(?:\s|#[^\n]*\n|---)*+(?:[\[{]|(?:- +)?\"?\w+\"?:)")
# A spreadsheet may add decimals. Three of them could as well be a group of thousands.
_WHOLE_NUMBER = re.compile(r"([0-9]{1,12})(?:[.,]0{1,2})?")

_DUMP_AGAIN = "save it again with `kubectl get -o json`"
_CORRECT_IT = "correct that value, or save the file again with `kubectl get -o json`"
# By a phrase in the parser's message. The empty phrase matches any other.
_JSON_CAUSES = {
    "truncated": f"the JSON is truncated, or a quote or bracket is never closed; {_DUMP_AGAIN}",
    "trailing characters": "text follows the end of the JSON; get all kinds with one `kubectl get -o json`",
    "trailing comma": "JSON allows no comma before a closing bracket; remove it",
    "out of range": f"a number is too large; {_CORRECT_IT}",
    "": "this is not valid JSON; look for a missing or extra comma, quote or bracket",
}
_CSV_CAUSES = {
    "unexpected end": 'a quote is opened on this line or an earlier one, and never closed; close it with "',
    "expected after": 'text follows a cell\'s closing quote; write a quote within a cell as ""',
    "field limit": "a cell is far too long; look for a quote that is never closed",
    "": "this is not valid CSV; save the file again as CSV",
}


@dataclass(frozen=True)
class _Faults:
    """What to say of a file with no heading, and of one whose heading lacks some columns."""

    empty: str
    lacking: str


_NOT_A_DUMP = _Faults(
    "it is empty; if kubectl wrote it, see whether that command failed",
    "it does not start like a kubectl dump, and as CSV its heading lacks {}; add those columns, or remove "
    "any text above the heading or the dump",
)
_NOT_A_TABLE = _Faults(
    "it is empty", "its heading lacks {}; add those columns, or remove any text above the heading"
)


@dataclass(frozen=True)
class Row:
    """One row of a CSV file, by column name. `where` names its file and line."""

    where: str
    cells: dict[str, str]

    def error(self, problem: str) -> InputError:
        """Return the error to raise for a problem with this row."""
        return InputError(f"{self.where}: {problem}")

    def number(self, column: str, maximum: int, default: int | None = None) -> int:
        """Return a cell as a whole number up to `maximum`. An empty cell gives `default`, if there is one."""
        text = self.cells.get(column, "")
        if not text and default is not None:
            return default
        if not (match := _WHOLE_NUMBER.fullmatch(text)) or int(match[1]) > maximum:
            raise self.error(
                f"{column} must be a whole number from 0 to {maximum}, in plain digits, not {quoted(text)}"
            )
        return int(match[1])


@dataclass(frozen=True)
class File:
    """The text of one input file."""

    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "File":
        """Read a UTF-8 file of up to 1 GiB."""
        with path.open("rb") as stream:
            if path.stat().st_size > _MAX_BYTES or len(content := stream.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise InputError(f"{path}: a file may not exceed {_MAX_BYTES >> 30} GiB")
        try:
            return cls(path, content.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: not UTF-8 text, at byte {error.start}; save it as UTF-8") from error

    @property
    def is_dump(self) -> bool:
        """Whether the file starts like JSON or YAML. Any other file is taken for CSV."""
        return _DUMP.match(self.text) is not None

    def objects(self, kind: str, struct: type[T]) -> Iterator[T]:
        """Yield the dump's objects of one kind as `struct`s, from any number of documents and lists."""
        for number, (stated_kind, item) in enumerate(self._items(), 1):
            is_misspelt = stated_kind != kind and str(stated_kind).strip().lower() == kind.lower()
            if not stated_kind or is_misspelt:
                raise InputError(
                    f"{self.path}, item {number}: its kind is missing or misspelt; "
                    f"write it as in `kind: {kind}`"
                )
            if stated_kind == kind:
                try:
                    yield msgspec.convert(item, struct)
                except msgspec.ValidationError as error:
                    place = f"{self.path}, item {number}{_name_of(item)}"
                    raise InputError(f"{place}: {describe_mismatch(error)}; {_CORRECT_IT}") from error

    def _items(self) -> Iterator[tuple[object, dict[str, Any]]]:
        """Yield each object in the dump, after the kind that the object or its list states."""
        for document in self._documents:
            items = document.get("items", [document]) if isinstance(document, dict) else document
            # The API's own lists name the kind once, as `PodList`.
            implied = str(document.get("kind", "")).removesuffix("List") if isinstance(document, dict) else ""
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise InputError(f"{self.path}: it must hold Kubernetes objects; {_DUMP_AGAIN}")
            yield from ((item.get("kind", implied), item) for item in items)

    def rows(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
        """Yield the rows of a CSV file that has all `needed` columns, given in place of a dump."""
        return self._rows(needed, optional, {}, _NOT_A_DUMP)

    def table(self, needed: Sequence[str], other_names: Mapping[str, str]) -> Iterator[Row]:
        """Yield the rows of a file that can only be CSV. A needed column may have one of `other_names`."""
        return self._rows(needed, (), other_names, _NOT_A_TABLE)

    def _rows(
        self, needed: Sequence[str], optional: Sequence[str], other_names: Mapping[str, str], faults: _Faults
    ) -> Iterator[Row]:
        """Yield the rows that are not empty.

        The delimiter is whichever of comma, semicolon and tab is commonest in the heading.
        """
        stream = io.StringIO(self.text, newline=None)
        heading = next(
            (line for line in stream if line.strip(',;\t "\n') and not line.startswith("sep=")), ""
        )
        skipped = stream.getvalue().count("\n", 0, stream.tell() - 1) + 1
        delimiter = max(",;\t", key=re.sub(r'"[^"]*"', "", heading).count)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            names = next(csv.reader([heading], delimiter=delimiter, skipinitialspace=True), [])
            columns = [name.strip().lower() for name in names]
            stand_ins = {other: name for other, name in other_names.items() if name not in columns}
            columns = [stand_ins.get(column, column) for column in columns]
            self._check_columns(columns, needed, optional, faults)
            for cells in ([cell.strip() for cell in cells] for cells in reader):
                row = Row(
                    f"{self.path}, line {skipped + reader.line_num}", dict(zip(columns, cells, strict=False))
                )
                if any(cells[len(columns) :]):
                    raise row.error(f"it has {len(cells)} cells, and the heading has {len(columns)}")
                if cells and cells[0].lower().rstrip(":") in _TOTALS:
                    raise row.error("it is a row of totals; remove it")
                if any(cells):
                    yield row
        except csv.Error as error:
            place = f"{self.path}, line {skipped + reader.line_num}"
            raise InputError(f"{place}: {_plain_cause(error, _CSV_CAUSES)}") from error

    def _check_columns(
        self, columns: Sequence[str], needed: Sequence[str], optional: Sequence[str], faults: _Faults
    ) -> None:
        if not columns:
            raise InputError(f"{self.path}: {faults.empty}")
        if missing := [column for column in needed if column not in columns]:
            raise InputError(f"{self.path}: {faults.lacking.format(', '.join(missing))}")
        if twice := next((column for column in (*needed, *optional) if columns.count(column) > 1), None):
            raise InputError(f"{self.path}: it has two columns called {twice}")

    @cached_property
    def _documents(self) -> list[Any]:
        if self.text.lstrip().startswith(("{", "[")):
            return [self._parse_json()]
        try:
            return parse_yaml_dump(self.text, str(self.path))
        except SettingsError as error:
            raise InputError(str(error)) from error

    def _parse_json(self) -> object:
        try:
            return msgspec.json.decode(self.text)
        except RecursionError as error:
            raise InputError(f"{self.path}: the JSON is nested too deeply; {_DUMP_AGAIN}") from error
        except msgspec.DecodeError as error:
            # msgspec gives the position only in its message.
            offset = re.search(r"\(byte (\d+)\)$", str(error))
            line = self.text.encode().count(b"\n", 0, int(offset[1])) + 1 if offset else None
            place = f"{self.path}, line {line}" if line else self.path
            raise InputError(f"{place}: {_plain_cause(error, _JSON_CAUSES)}") from error


def _plain_cause(error: Exception, causes: Mapping[str, str]) -> str:
    """Return the cause and remedy for the first phrase that the parser's message contains."""
    return next(cause for phrase, cause in causes.items() if phrase in str(error))


def _name_of(item: Mapping[str, Any]) -> str:
    """Return an object's name in brackets for a message, or nothing if it has no readable name."""
    metadata = item.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return f" ({quoted(name)})" if name and isinstance(name, str) else ""
