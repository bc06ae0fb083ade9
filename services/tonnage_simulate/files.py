"""Reads a file as a kubectl dump or as a sheet."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from tonnage.model.errors import quoted
from tonnage.model.patterns import describe_decode_error
from tonnage_simulate.errors import InputError

T = TypeVar("T")

_MAX_BYTES = 1 << 30
_TOTALS = "total", "totals", "grand total", "sum"
# A dump starts with a bracket, or with a key and its colon, perhaps after comments and `---`.
_DUMP = re.compile(r"(?:\s|#[^\n]*\n|---)*+(?:[\[{]|(?:- +)?\"?\w+\"?:)")
# A spreadsheet may add decimals. Three of them could as well be a group of thousands.
_WHOLE = re.compile(r"([0-9]{1,12})(?:[.,]0{1,2})?")


class _Loader(yaml.CSafeLoader):
    def construct_document(self, node: yaml.Node) -> object:
        names = [str(key.value) for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
        if len(set(names)) < len(names):
            raise ValueError(
                "a top-level key comes twice; put a line with --- between dumps that were joined"
            )
        return super().construct_document(node)


@dataclass(frozen=True)
class Row:
    where: str
    cells: dict[str, str]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")

    def number(self, column: str, most: int, default: int | None = None) -> int:
        text = self.cells.get(column, "")
        if not text and default is not None:
            return default
        if not (match := _WHOLE.fullmatch(text)) or int(match[1]) > most:
            raise self.error(
                f"{column} must be a whole number from 0 to {most}, in plain digits, not {quoted(text)}"
            )
        return int(match[1])


@dataclass(frozen=True)
class File:
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "File":
        with path.open("rb") as stream:
            if path.stat().st_size > _MAX_BYTES or len(content := stream.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise InputError(f"{path}: a file may not exceed {_MAX_BYTES >> 30} GiB")
        try:
            return cls(path, content.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: not UTF-8 text, at byte {error.start}; save it as UTF-8") from error

    @property
    def is_dump(self) -> bool:
        return _DUMP.match(self.text) is not None

    def objects(self, kind: str, struct: type[T]) -> Iterator[T]:
        """Those of that kind, from any number of documents and lists."""
        for document in self._documents:
            listed = document.get("items", [document]) if isinstance(document, dict) else document
            # The API's own lists name the kind once, as `PodList`.
            implied = str(document.get("kind", "")).removesuffix("List") if isinstance(document, dict) else ""
            if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
                raise InputError(f"{self.path}: it must hold Kubernetes objects, as `kubectl get -o` gives")
            for number, item in enumerate(listed, 1):
                stated = item.get("kind", implied)
                if not stated or (stated != kind and str(stated).strip().lower() == kind.lower()):
                    raise InputError(f"{self.path}, item {number}: its kind is missing or misspelt")
                if stated == kind:
                    try:
                        yield msgspec.convert(item, struct)
                    except msgspec.ValidationError as error:
                        raise InputError(
                            f"{self.path}, item {number}: {describe_decode_error(error)}"
                        ) from error

    def rows(self, needed: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
        stream = io.StringIO(self.text, newline=None)
        head = next((line for line in stream if line.strip(',;\t "\n') and not line.startswith("sep=")), "")
        skipped = stream.getvalue().count("\n", 0, stream.tell() - 1) + 1
        delimiter = max(",;\t", key=re.sub(r'"[^"]*"', "", head).count)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            names = next(csv.reader([head], delimiter=delimiter, skipinitialspace=True), [])
            columns = [name.strip().lower() for name in names]
            self._check(columns, needed, optional)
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
            raise InputError(f"{self.path}, line {skipped + reader.line_num}: {error}") from error

    def _check(self, columns: Sequence[str], needed: Sequence[str], optional: Sequence[str]) -> None:
        if missing := [column for column in needed if column not in columns]:
            raise InputError(
                f"{self.path}: it is no kubectl dump, and as CSV its heading lacks {', '.join(missing)}"
            )
        if twice := next((column for column in (*needed, *optional) if columns.count(column) > 1), None):
            raise InputError(f"{self.path}: it has two columns called {twice}")

    @cached_property
    def _documents(self) -> list[Any]:
        try:
            if self.text.lstrip().startswith(("{", "[")):
                return [msgspec.json.decode(self.text)]
            return [each for each in yaml.load_all(self.text, _Loader) if each is not None]
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            raise InputError(f"{self.path}: {' '.join(str(error).split())[:400]}") from error
