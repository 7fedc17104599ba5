"""Read what a script logs, while it grows: JSON Lines, CSV, or the lines that match a pattern."""

from __future__ import annotations

import csv
import glob
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

_DECORATION = re.compile(r"^\s*tensor\(|[,;%)].*")


class RecordError(ValueError):
    """What was logged cannot be a history."""


class Lines:
    """The lines of a file that may not exist yet, and may be written anew with more of them."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._path: str | None = None
        self._size = self._offset = 0
        self._last = b""
        """The line that ends at the offset."""

    def new(self, *, is_final: bool = False) -> tuple[list[str], bool]:
        """Return the lines that were ended since the last call, and whether they start anew."""
        self._path = self._path or min(glob.glob(self._pattern), default=None)  # noqa: PTH207
        with suppress(FileNotFoundError):
            if self._path and (os.stat(self._path).st_size != self._size or is_final):  # noqa: PTH116
                return self._read(self._path, is_final)
        return [], False

    def _read(self, path: str, is_final: bool) -> tuple[list[str], bool]:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            file.seek(self._offset - len(self._last))
            if is_anew := file.read(len(self._last)) != self._last:
                self._offset, self._last = file.seek(0), b""
            content = file.read()
        self._size = self._offset + len(content)
        lines = content.splitlines(keepends=True)
        if lines and not (is_final or lines[-1].endswith((b"\n", b"\r"))):
            lines.pop()
        self._offset += sum(map(len, lines))
        self._last = lines[-1] if lines else self._last
        return [line.decode(errors="replace") for line in lines], is_anew


class Records:
    """Each has a step and numbers by name. The script and the run read them alike.

    Attributes:
        counter: the name that counts the steps. Without one, a step begins as a name comes again.
    """

    def __init__(
        self, file: str, pattern: tuple[str, int] | None, counters: list[str], counter: str | None
    ) -> None:
        """Unless the `counter` is given, it is the first of the `counters` that is logged."""
        self.counter, self._counters = counter, counters
        self._lines = Lines(file)
        self._pattern = re.compile(*pattern) if pattern else None
        self._header: list[str] = []
        self._delimiter = ","
        self._seen = self._taken = self._step = 0
        self._names: set[str] = set()
        """Those of the present step."""

    def new(self, *, is_final: bool = False) -> list[tuple[int, dict[str, float]]]:
        lines, is_anew = self._lines.new(is_final=is_final)
        if is_anew:
            self._header, self._seen = [], 0
        records = []
        for values in (numbers_in(found) for line in lines for found in self._parsed(line)):
            self._seen += bool(values)
            if self._seen > self._taken:
                self._taken = self._seen
                records.append((self._step_of(values), values))
        return records

    def _parsed(self, line: str) -> Iterator[Mapping[str, Any]]:
        if self._pattern:
            yield from (match.groupdict() for match in self._pattern.finditer(line))
        elif (line := line.strip("\ufeff\r\n ")).startswith("{"):
            try:
                yield json.loads(line)
            except ValueError:
                raise RecordError(f"This line is no JSON: {line[:100]}") from None
        elif self._header:
            cells = next(csv.reader([line], delimiter=self._delimiter))
            if self._delimiter != ",":
                cells = [cell.replace(",", ".") for cell in cells]
            yield dict(zip(self._header, cells))  # noqa: B905
        elif line:
            self._delimiter = max(",;\t", key=line.count)
            self._header = next(csv.reader([line], delimiter=self._delimiter))

    def _step_of(self, values: dict[str, float]) -> int:
        if self.counter is None and self._step <= 1:
            by_ending = {name.rpartition("/")[2].lower(): name for name in values}
            self.counter = next((by_ending[n] for n in self._counters if n in by_ending), None)
            if self.counter:
                self._step, self._names = 0, set()
        if self.counter is None:
            step = max(1, self._step + (not self._names.isdisjoint(values)))
        else:
            given = values.pop(self.counter, self._step)
            step = int(given) if math.isfinite(given) else self._step
        if step > self._step:
            self._step, self._names = step, set(values)
        elif step == self._step:
            self._names.update(values)
        elif self._names.issuperset(values):  # other measures may have a slower count of their own
            raise RecordError(
                f"It logged {self.counter} {step:,} after {self._step:,}, and steps never fall. "
                "Have the script train one model, or name another counter as the step_name."
            )
        return self._step


def numbers_in(values: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """A dict within them adds its keys after a slash. Text and images are left out."""
    numbers: dict[str, float] = {}
    for key, value in values.items():
        if type(value) is float:
            numbers[_name_of(prefix, key)] = value
        elif isinstance(value, Mapping):
            numbers.update(numbers_in(value, f"{prefix}{key}/"))
        elif str(key).strip():  # pandas gives its index no name
            with suppress(TypeError, ValueError, RuntimeError):
                if isinstance(value, str):
                    value = _DECORATION.sub("", value)
                number = value.item() if hasattr(value, "item") else value
                numbers[_name_of(prefix, key)] = float(number)
    return numbers


@lru_cache(maxsize=4096)
def _name_of(prefix: str, key: object) -> str:
    return re.sub(r"[^\w./ -]", "_", f"{prefix}{key}".strip())
