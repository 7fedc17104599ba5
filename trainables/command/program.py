"""A command: its words, the user's code behind it, and how a setting reaches that."""

import ast
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.util import decode_source
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from groksweep.trainables.command.inside.children import PYTHON, why_unwatchable
from groksweep.trainables.credentials import note_secrets
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.own_code.folder_listing import MAX_COPIED_ENTRIES, tree_of
from groksweep.trainables.own_code.imported_modules import imports_in
from groksweep.trainables.own_code.source_files import unparsed, without_docstrings
from groksweep.trainables.own_code.user_code import is_users_file
from groksweep.trainables.parts.fields import Typed, convert

_PLACEHOLDER = re.compile(r"\{(\{[\w.-]+\})\}|(?<!\$)\{([A-Za-z_][\w.-]*)\}")
"""Doubled braces stand for themselves, and `${name}` is Hydra's."""
_OF_A_SHELL = ("|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1")
_PARSERS = re.compile(
    r"\b(argparse|absl|click|docopt|fire|tyro|typer|simple_parsing|pyrallis|draccus"
    r"|jsonargparse|optparse|getopt|HfArgumentParser|LightningCLI)\b"
)
"""They refuse a flag that they do not know."""
_HYDRA_FOLDER = re.compile(r"""config_path\s*=\s*["']([^"']+)""")
_MAX_SOURCE_BYTES = 10**6


class Call(NamedTuple):
    arguments: list[str]
    sources: dict[str, str]
    """Of the Python files, with the run's constants."""
    script_at: int | None
    """The place of the script or of its `-m`, if Python is called directly."""


class Program:
    """It is run in `folder`, from which its files are named. They are read once."""

    def __init__(self, command: str | Sequence[str]) -> None:
        self.folder = Path.cwd()
        try:
            self.words = shlex.split(command) if isinstance(command, str) else [*map(str, command)]
        except (TypeError, ValueError) as error:
            raise InputError(f"The command cannot be split into words: {error}.") from None
        for flag, value in pairwise(self.words):
            note_secrets(value, flag if flag.startswith("-") else "")
        if not self.words:
            raise InputError('The command is empty. Write it as command="python train.py".')
        if word := next((word for word in self.words if word in _OF_A_SHELL), None):
            raise InputError(
                f"The command has {word}, but runs without a shell. Put such a line into a "
                "script, and run that, as in `bash run.sh {seed}`."
            )

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return " ".join(
            w if re.fullmatch(r"[^\s'\"\\]+", w) else shlex.quote(w) for w in self.words
        )

    @property
    def name(self) -> str:
        return next(iter(self.sources), self.words[0])

    @property
    def placeholders(self) -> set[str]:
        return {name for word in self.words for _, name in _PLACEHOLDER.findall(word) if name}

    @property
    def counts_epochs(self) -> bool:
        return bool(re.search(r"epochs?[= ]\{steps\}", str(self), re.I))

    @cached_property
    def sources(self) -> dict[str, str]:
        """The text of the script, which comes first, and of the user's modules that it imports."""
        at, found = self._script_at, dict[str, str]()
        if at is None:  # a shell script may name others
            programs = [word for word in self.words[:2] if not Path(word).is_absolute()]
            for name in programs + [word for word in self.words if word.endswith(".py")]:
                self._add(self.folder / name, found)
            for name in re.findall(r"[\w./-]+\.py\b", "\n".join(found.values())):
                self._add(self.folder / name, found)
        elif self.words[at] == "-m":
            for name in (f"{self.words[at + 1]}.__main__", self.words[at + 1]):
                self._add_module(name, self.folder, found)
        elif (script := self.folder / self.words[at]).exists():
            self._add(script, found)
        else:
            raise InputError(
                f"There is no {self.words[at]} in {self.folder}. Run groksweep in the folder in "
                "which you would run the command."
            )
        return found

    @property
    def files(self) -> list[Path]:
        """Those of the sources, and Hydra's configurations, without which they cannot run."""
        files = [self.folder / name for name in self.sources]
        for name, text in self.sources.items():
            for folder in _HYDRA_FOLDER.findall(text):
                tree = islice(tree_of((self.folder / name).parent / folder), MAX_COPIED_ENTRIES)
                for file in (file for file in tree if file.suffix == ".yaml" and file.is_file()):
                    note_secrets(file.read_text("utf-8", errors="replace"))
                    files.append(file)
        return files

    @cached_property
    def code(self) -> dict[str, str]:
        """The sources without comments, docstrings or formatting."""
        documented = ast.Module, ast.ClassDef, ast.FunctionDef
        return self.sources | {
            name: unparsed(without_docstrings(_parsed(name, text), of=documented))
            for name, text in self._python_sources.items()
        }

    def call(self, settings: Mapping[str, Any], seed: int, steps: int) -> Call:
        """Raises `InputError` for a setting that the script does not take."""
        if "steps" in settings and "steps" in self.placeholders:
            raise InputError("{steps} is the horizon, so steps can be no setting. Use --steps.")
        self._refuse_unwatchable()
        values = {"steps": steps, **settings, "seed": seed}
        if name := min(self.placeholders - values.keys(), default=""):
            raise InputError(
                f"The command has {{{name}}}, which is not set. {unknown('setting', name, values)}"
            )
        words = [
            _PLACEHOLDER.sub(lambda m: m[1] or _as_text(values[m[2]]), word) for word in self.words
        ]
        constants: dict[str, Any] = {}
        for name in (name for name in (*settings, "seed") if name not in self.placeholders):
            flag = self._spelled(f"--{name}", self._flags)
            if name == "seed" and any(word.partition("=")[0] == flag for word in words):
                continue
            if flag:
                words += _as_flag(flag, values[name], is_a_switch=self._flags[flag])
            elif constant := self._spelled(name, self._constants):
                constants[constant] = values[name]
            elif name != "seed":
                words += self._on_trust(name, values[name])
        sources = self._python_sources
        if constants:
            sources[self.name] = self._with_constants(constants)
        return Call(words, sources, self._script_at)

    @property
    def _python_sources(self) -> dict[str, str]:
        return {name: text for name, text in self.sources.items() if _is_python(name)}

    @cached_property
    def _script_at(self) -> int | None:
        pythons = (at for at, word in enumerate(self.words) if PYTHON.fullmatch(Path(word).name))
        at = next(pythons, len(self.words)) + 1
        while at < len(self.words) and re.match(r"-[^cm]", self.words[at]):
            at += 2 if self.words[at] in ("-W", "-X") else 1
        script, *arguments = self.words[at:] or [""]
        return at if script.endswith(".py") or (script == "-m" and arguments) else None

    def _refuse_unwatchable(self) -> None:
        """A Python that the command calls itself gets the launcher, and so is always watched."""
        texts = {name: text for name, text in self.sources.items() if not _is_python(name)}
        if self._script_at is None:
            texts["the command"] = " ".join(self.words)
        for name, text in texts.items():
            if reason := why_unwatchable(text):
                raise InputError(f"In {name}, {reason}")

    def _add(self, file: Path, found: dict[str, str], root: Path | None = None) -> None:
        """`root` is the folder from which its imports are found."""
        name = os.path.relpath(file, self.folder)
        with suppress(OSError, UnicodeError, SyntaxError):  # it is no file, or no text
            if name in found or file.stat().st_size >= _MAX_SOURCE_BYTES:
                return
            found[name] = decode_source(file.read_bytes())
            if not _is_python(name):
                note_secrets(found[name])  # a shell needs no quotes around a credential
                return
            for module, dots in imports_in(_parsed(name, found[name])):
                package = file.parents[dots - 1] if dots else None
                self._add_module(module, root or file.parent, found, package)

    def _add_module(
        self, name: str, root: Path, found: dict[str, str], package: Path | None = None
    ) -> None:
        """A relative import is looked for in its `package` alone."""
        on_the_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        folders = [package] if package else [root, *(Path(one).absolute() for one in on_the_path)]
        parts = name.split(".")
        for folder in folders:
            for count in range(len(parts), 0, -1):
                path = folder.joinpath(*parts[:count])
                for file in (path.with_name(f"{path.name}.py"), path / "__init__.py"):
                    if file.is_file() and is_users_file(name, str(file)):
                        self._add(file, found, root)

    @cached_property
    def _flags(self) -> dict[str, bool]:
        """Those that stand in the code, and whether each is a switch, which takes no value."""
        flags: dict[str, bool] = {}
        trees = (_parsed(name, text) for name, text in self._python_sources.items())
        calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
        for call in calls:
            if re.search(r"(argument|option)$", ast.unparse(call.func), re.I):
                is_a_switch = re.search("store_true|store_false|is_flag=True", ast.unparse(call))
                texts = (one.value for one in call.args if isinstance(one, ast.Constant))
                flags |= {text: bool(is_a_switch) for text in map(str, texts) if text[:2] == "--"}
        return flags

    @cached_property
    def _constants(self) -> dict[str, list[ast.expr]]:
        """By name: its first value at the script's top, and any literal that follows."""
        found: dict[str, list[ast.expr]] = {}
        if self._script_at is not None and self.sources:
            for name, value in _assignments(_parsed(self.name, self.sources[self.name]).body):
                if name not in found or isinstance(value, ast.Constant):
                    found.setdefault(name, []).append(value)
        return found

    def _with_constants(self, constants: Mapping[str, Any]) -> str:
        """All lines keep their numbers."""
        lines = self.sources[self.name].encode().split(b"\n")
        changes = [(old, name) for name in constants for old in self._constants[name]]
        for old, name in sorted(changes, key=lambda one: -one[0].col_offset):
            first, last, value = old.lineno - 1, (old.end_lineno or 0) - 1, constants[name]
            is_text = isinstance(old, ast.Constant) and isinstance(old.value, str)
            if isinstance(value, str) and not is_text:  # as `true` is, from the command line
                value = convert(name, Typed(value), Any)
            new = f"({_as_code(str(value) if is_text else value)}" + "\n" * (last - first) + ")"
            changed = (
                lines[first][: old.col_offset] + new.encode() + lines[last][old.end_col_offset :]
            )
            lines[first : last + 1] = changed.split(b"\n")
        return b"\n".join(lines).decode()

    def _on_trust(self, name: str, value: Any) -> list[str]:
        """For a setting that the code does not declare. A trial shows whether it is refused."""
        code = "\n".join(self.code.values())
        if re.search(r"\bhydra\.main\b", code):
            return [f"{name}={_as_text(value)}"]
        is_strict = _PARSERS.search(code) and "parse_known_args" not in code
        is_named = re.search(rf"(?<![\w]){re.escape(name)}\b", code) and "argv" in code
        if self._script_at is None or not self.sources or is_strict or is_named:
            return _as_flag(f"--{name}", value, is_a_switch=False)
        choices = [flag.lstrip("-") for flag in self._flags] or [
            name for name, values in self._constants.items() if isinstance(values[0], ast.Constant)
        ]
        raise InputError(
            f"{self.name} has no flag --{name}, and no constant of that name at its top. "
            + (str(unknown("setting", name, choices)) if choices else "Add one of them.")
        )

    @staticmethod
    def _spelled(name: str, choices: Mapping[str, Any]) -> str | None:
        spellings = name, name.replace("_", "-"), name.upper()
        return next((one for one in spellings if one in choices), None)


def _is_python(name: str) -> bool:
    return name.endswith(".py")


def _parsed(name: str, text: str) -> ast.Module:
    """Empty for what only the script's own Python could read. The trial shows a real mistake."""
    try:
        return ast.parse(text, name)
    except SyntaxError:
        return ast.Module([ast.Assign([ast.Name("text")], ast.Constant(text), lineno=1)], [])


def _assignments(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                yield name, value
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
                yield from zip(map(ast.unparse, names), values, strict=True)
            case ast.If(test, body) if ast.unparse(test) == "__name__ == '__main__'":
                yield from _assignments(body)


def _as_flag(flag: str, value: Any, *, is_a_switch: bool) -> list[str]:
    if is_a_switch:
        return [flag] if convert(flag, value, bool) else []
    if isinstance(value, list | tuple):
        return [flag, *map(_as_text, value)]
    text = _as_text(value)
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _as_text(value: Any) -> str:
    return f"[{','.join(map(_as_text, value))}]" if isinstance(value, list | tuple) else str(value)


def _as_code(value: Any) -> str:
    return ast.unparse(ast.Constant(value))  # unlike `repr`, it can write an infinity
