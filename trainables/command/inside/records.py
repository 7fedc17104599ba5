"""Read what a script logs, while it grows: JSON Lines, CSV, or the lines that match a pattern.

This runs before each update, from cold caches, so a new line takes one system call.
"""

from __future__ import annotations

import csv
import glob
import io
import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

_BLOCK_BYTES = 8192
_decode = json.JSONDecoder().raw_decode
_DECORATION = re.compile(r"^\s*tensor\(|[,;%)].*")


class RecordError(ValueError):
    """What was logged cannot be a history."""


class Lines:
    """The lines of a file that may not exist yet, and may be written anew with more of them."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._file: io.FileIO | None = None
        self._offset = 0
        self._last = b""
        """The last line that was read. It begins at the offset."""

    def new(self, *, is_final: bool = False) -> tuple[list[str], bool]:
        """Return the lines that were ended since the last call, and whether they start anew."""
        content = self._content() if self._file else b""
        if len(content) <= len(self._last) and self._reopen():
            content = self._content()
        if is_anew := not content.startswith(self._last):
            self._offset, self._last = 0, b""
            content = self._content()
        end = len(content) if is_final else max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
        if not (lines := content[len(self._last) : end].splitlines(keepends=True)):
            return [], is_anew
        self._offset, self._last = self._offset + end - len(lines[-1]), lines[-1]
        return [line.decode("utf-8", "replace") for line in lines], is_anew

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _content(self) -> bytes:
        assert self._file is not None
        content = os.pread(self._file.fileno(), _BLOCK_BYTES, self._offset)
        if len(content) < _BLOCK_BYTES:
            return content
        self._file.seek(self._offset)
        return self._file.readall()

    def _reopen(self) -> bool:
        """Say whether the file has appeared, or another has taken its place."""
        with suppress(FileNotFoundError):
            path = self._file.name if self._file else min(glob.glob(self._pattern), default="")  # noqa: PTH207
            if not (self._file and os.stat(path).st_ino == os.fstat(self._file.fileno()).st_ino):  # noqa: PTH116
                file = io.FileIO(path)
                self.close()
                self._file = file
                return True
        return False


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
        for line in lines:
            for values in self._parsed(line):
                self._seen += bool(values)
                if self._seen > self._taken:
                    self._taken = self._seen
                    records.append((self._step_of(values), values))
        return records

    def close(self) -> None:
        self._lines.close()

    def _parsed(self, line: str) -> list[dict[str, float]]:
        if self._pattern:
            return [numbers_in(match.groupdict()) for match in self._pattern.finditer(line)]
        if (line := line.strip("\ufeff\r\n ")).startswith("{"):
            try:
                return [numbers_in(_decode(line)[0])]
            except ValueError:
                raise RecordError(f"This line is no JSON: {line[:100]}") from None
        if line and not self._header:
            self._delimiter = max(",;\t", key=line.count)
            self._header = next(csv.reader([line], delimiter=self._delimiter))
            return []
        cells = next(csv.reader([line], delimiter=self._delimiter))
        if self._delimiter != ",":
            cells = [cell.replace(",", ".") for cell in cells]
        return [numbers_in(dict(zip(self._header, cells)))]  # noqa: B905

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
        try:
            number = float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError):
            if isinstance(value, Mapping):
                numbers.update(numbers_in(value, f"{prefix}{key}/"))
            elif isinstance(value, str) and _DECORATION.search(value):
                numbers.update(numbers_in({key: _DECORATION.sub("", value)}, prefix))
        else:
            if name := _name_of(prefix, key):  # pandas gives its index none
                numbers[name] = number
    return numbers


@lru_cache(maxsize=4096)
def _name_of(prefix: str, key: object) -> str:
    return re.sub(r"[^\w./ -]", "_", f"{prefix}{key}".strip())
