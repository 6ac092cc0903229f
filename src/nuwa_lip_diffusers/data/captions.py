"""Tables that give each photo its texts: CSV or JSON Lines, with the columns `file_name` and `text`."""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ftfy import guess_bytes

NAME_COLUMNS = ("file_name", "filename", "file", "image", "photo")
TEXT_COLUMNS = ("text", "prompt", "caption", "captions")
DELIMITERS = ",;\t|"

Row = tuple[int, str, str]  # line number, file name, text


def read_captions(path: str | os.PathLike[str], several: bool = True) -> dict[str, list[str]]:
    """Map each file name, with forward slashes, to its texts, in the table's order. Without `several`, to one."""
    path = Path(path)
    try:
        content = read_text(path)
        lines = io.StringIO(content, newline=None).readlines()
        is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or content.lstrip().startswith("{")
        captions: dict[str, list[str]] = {}
        for number, name, text in _json_rows(lines) if is_json else _csv_rows(lines):
            name, text = name.strip().replace("\\", "/").removeprefix("./"), text.strip()
            if not name:
                raise ValueError(f"line {number} has no file name")
            if text not in (texts := captions.setdefault(name, [])):
                texts.append(text)
            if len(texts) > 1 and not several:
                raise ValueError(f"line {number} gives {name} a second text; keep one")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    return captions


def read_text(path: Path) -> str:
    content, encoding = guess_bytes(path.read_bytes())
    # Western text has an accent here and there. A run of them is another script's code page, misread.
    if not encoding.startswith("utf") and re.search(r"[^\x00-\x7f]{4}|(?:[\x81\u0192\u201a].){2}", content):
        raise ValueError('its text is in an old encoding that the file does not name; save it as "CSV UTF-8"')
    return content.lstrip("\ufeff")


def _find_columns(header: list[str]) -> tuple[int, int] | None:
    names = ["_".join(unicodedata.normalize("NFKC", cell).lower().replace("-", " ").split()) for cell in header]
    name_columns = [names.index(name) for name in NAME_COLUMNS if name in names]
    text_columns = [names.index(name) for name in TEXT_COLUMNS if name in names]
    return (name_columns[0], text_columns[0]) if name_columns and text_columns else None


def _json_rows(lines: list[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not one JSON object ({error.msg})") from None
        columns = _find_columns(list(record)) if isinstance(record, dict) else None
        if columns is None:
            raise ValueError(f'line {number} needs the keys "file_name" and "text"')
        name, text = (list(record.values())[column] for column in columns)
        texts = (text or [None]) if isinstance(text, list) else [text]
        if not isinstance(name, str) or not all(isinstance(each, str | None) for each in texts):
            raise ValueError(f"line {number}: the file name and the texts must be strings")
        yield from ((number, name, each or "") for each in texts)


def _find_header(lines: list[str]) -> tuple[int, str, list[str], tuple[int, int]]:
    """The header's line index, delimiter, cells and two columns. Spreadsheets may put a title above it."""
    for index, line in enumerate(lines[:20]):
        for delimiter in DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if columns := _find_columns(header):
                return index, delimiter, header, columns
    raise ValueError("found no header with the columns file_name and text; save the table as CSV or JSON Lines")


def _csv_rows(lines: list[str]) -> Iterator[Row]:
    start, delimiter, header, (name_column, text_column) = _find_header(lines)
    # Strict, or a quote left open would swallow the rows below it.
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for cells in reader:
            number = start + 1 + reader.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError(f"line {number} has more cells than the header; quote a text that holds {delimiter!r}")
            cells += [""] * (len(header) - len(cells))
            if cells != header and any(cell.strip() for cell in cells):
                yield number, cells[name_column], cells[text_column]
    except csv.Error as error:
        raise ValueError(f"line {number + 1} has a stray or unclosed quote ({error})") from None
