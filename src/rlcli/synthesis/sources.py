"""The files of a design, its include folders and its defines, from arguments and file lists."""

import os
import re
import shlex
import shutil
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path

from rlcli.errors import UserError, file_access
from rlcli.synthesis.settings import DEFINE, SynthesisArgs

LARGEST_FILE = 500_000_000
FILE_LIST, DEEPEST_LIST = ".f", 16
COMMENT = re.compile(r"(?m)(?:^|\s)(?://|#).*|(?:^|\s)/\*[\s\S]*?\*/")
HASH_COMMENT, C_COMMENT = r"#.*", r'//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\n])*"'
FREE_TEXT = {  # where any character may stand, if not in C's comments and strings
    **dict.fromkeys((".bench", ".blif", ".pla"), HASH_COMMENT),
    ".aag": r"(?m)^c\r?$[\s\S]*",
    FILE_LIST: r".+",
}
NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")
BENCH_KEYWORD = re.compile(
    r"(?im)^[ \t]*(?:input|output)(?=\s*\()|=\s*(?!gnd|vdd)[a-z]+(?=\s*(?:0x\w+\s*)?\()"
)


class Sources:
    def __init__(self, args: SynthesisArgs) -> None:
        self.files: list[Path] = []
        self.includes, self.defines = [*map(Path, args.includes or ())], [*(args.defines or ())]
        for path in args.design_files:
            if path.suffix.lower() == FILE_LIST:
                self._add_list(path, depth=0)
            else:
                self.files.append(path)
        if not self.files:
            raise UserError(f"{args.design_name} lists no file.")
        for folder in self.includes:
            if not folder.is_dir():
                raise UserError(f"The include folder {folder} does not exist.")
        self.files = list(dict.fromkeys(self.files))

    def _add_list(self, path: Path, depth: int) -> None:
        """Add what a simulator's file list names. Its paths are taken from its own folder."""

        def placed(name: str) -> Path:
            return path.parent / os.path.expandvars(name)

        if depth > DEEPEST_LIST:
            raise UserError(f"The file list {path} includes itself.")
        try:
            words = iter(shlex.split(COMMENT.sub(" ", read_text(path)).replace("\\", "/")))
        except ValueError as error:
            raise UserError(f"Cannot read the file list {path}: {error}") from error
        for word in words:
            if word.startswith("+incdir+"):
                self.includes += map(placed, filter(None, word.split("+")[2:]))
            elif word.startswith("+define+"):
                self.defines += filter(None, word.split("+")[2:])
            elif word.startswith("-I"):
                self.includes.append(placed(word[2:] or next(words, "")))
            elif word.startswith("-D"):
                self.defines.append(word[2:] or next(words, ""))
            elif word in ("-f", "-F"):
                self._add_list(placed(next(words, "")), depth + 1)
            elif word.startswith(("-", "+")) and word not in ("-v", "-sv"):
                raise UserError(
                    f"The file list {path} has the option {word}, which rlcli does not take.\n"
                    "It takes files, +incdir+, +define+, -I, -D, -f and -v."
                )
            elif not word.startswith("-"):
                self.files.append(placed(word))
        if odd := [define for define in self.defines if not re.fullmatch(DEFINE, define)]:
            raise UserError(f"The file list {path} defines {odd[0]!r}.\nWrite NAME or NAME=VALUE.")


def read_text(path: Path) -> str:
    with file_access(f"read {path}"):
        _check_size(path)
        check_characters(path, path.read_bytes())
        if not (text := path.read_text("utf-8-sig", errors="replace").rstrip()):
            raise UserError(f"{path} is empty.")
    return text + "\n"


def check_characters(path: Path, content: bytes) -> None:
    """Raise `UserError` for what an editor does not show, and ABC and Yosys cannot read."""
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" in content[:2]:
        raise UserError(f"{path} is in UTF-16, which ABC and Yosys cannot read.\nSave it as UTF-8.")
    text = content.decode(errors="replace")
    if NO_BREAK_SPACE.search(text):
        free_text = FREE_TEXT.get(path.suffix.lower(), C_COMMENT)
        code = re.sub(free_text, lambda found: "\n" * found[0].count("\n"), text)
        if space := NO_BREAK_SPACE.search(code):
            line = code.count("\n", 0, space.start()) + 1
            raise UserError(
                f"{path} has a no-break space (U+{ord(space[0]):04X}) in line {line}.\n"
                "Replace each with an ordinary space."
            )


def copy_input(path: Path, copy: Path) -> None:
    """Copy a user's file to a name of ours, so that no name of theirs is ever part of a command."""
    with file_access(f"read {path}"):
        if copy.suffix == ".aig":
            _check_size(path)
            shutil.copyfile(path, copy)
        elif copy.suffix == ".bench":  # ABC knows its keywords only in capitals
            copy.write_text(BENCH_KEYWORD.sub(lambda k: k[0].upper(), read_text(path)), "utf-8")
        else:
            copy.write_text(read_text(path), "utf-8")


def _check_size(path: Path) -> None:
    if (size := path.stat().st_size) > LARGEST_FILE or not path.is_file():
        raise UserError(f"{path} is not a file of at most {LARGEST_FILE / 1e6:.0f} MB.")
    if not size:
        raise UserError(f"{path} is empty.")
