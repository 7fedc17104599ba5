"""Any text as ASCII that pdflatex compiles with no package, and with its default fonts."""

import unicodedata
from string import ascii_letters

# Signs are set as mathematics: their text forms need fonts that a small installation lacks.
_SIGNS = {
    "$": "mathdollar", "£": "mathsterling", "§": "mathsection", "†": "dagger", "‡": "ddagger",
    "×": "times", "÷": "div", "·": "cdot", "±": "pm", "√": "surd", "∞": "infty", "∂": "partial",
    "∇": "nabla", "‖": "|", "≥": "geq", "≤": "leq", "≈": "approx", "≠": "neq", "→": "to",
    "←": "gets", "↑": "uparrow", "↓": "downarrow", "ℓ": "ell", "…": "ldots",
    "\N{MICRO SIGN}": "mu", "\\": "backslash", "{": "{", "}": "}",
}  # fmt: skip
_PUNCTUATION = {
    "–": "{--}", "—": "{---}", "“": "{``}", "”": "{''}", "‘": "{`}", "’": "{'}", "~": r"\~{}",
    "^": r"\^{}", '"': r"\texttt{\char34}", "°": r"$^\circ$", "|": "$|$", "−": "$-$", "′": "$'$",
    "<": r"\textless{}", ">": r"\textgreater{}",
}  # fmt: skip
_LETTERS = dict(zip("ßæÆœŒøØłŁ", ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L"), strict=True))
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc", strict=True)
)  # fmt: skip
_SCRIPTS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return name.capitalize() if letter.isupper() else name


_LATEX = {
    **_PUNCTUATION,
    **{sign: f"\\{sign}" for sign in "#%&_"},
    **{sign: f"{{{sign}}}" for sign in "[]*-`'"},  # options of \\, and ligatures
    **{sign: f"$\\{name}$" for sign, name in _SIGNS.items()},
    **{letter: f"$\\{_greek(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"},
    **{letter: f"\\{name}{{}}" for letter, name in _LETTERS.items()},
}


def latex(text: str) -> str:
    """A character that those fonts lack is written by its code, as <U+4E2D>."""
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    if character.isspace():
        return " "
    if character.isascii() and character.isprintable():
        return character
    if script := _SCRIPTS.get(unicodedata.decomposition(character).partition(" ")[0]):
        return f"\\{script}{{{latex(unicodedata.normalize('NFKC', character))}}}"
    match list(unicodedata.normalize("NFD", character)):
        case [letter, mark] if letter in ascii_letters and mark in _ACCENTS:
            return f"\\{_ACCENTS[mark]}{{{letter}}}"
    return latex(f"<U+{ord(character):04X}>")
