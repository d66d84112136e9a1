"""The files of a design, its include folders and its defines, from arguments and file lists."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rlcli.errors import UserError, file_access
from rlcli.synthesis.settings import DEFINE, SynthesisArgs

LARGEST_FILE = 500_000_000
FILE_LIST, DEEPEST_LIST = ".f", 16
COMMENT = re.compile(r"(?m)(?:^|\s)(?://|#).*|(?:^|\s)/\*[\s\S]*?\*/")


@dataclass
class Sources:
    files: list[Path]
    includes: list[Path]
    defines: list[str]

    @classmethod
    def of(cls, args: SynthesisArgs) -> Self:
        sources = cls([], [*map(Path, args.includes or ())], [*(args.defines or ())])
        for path in args.design_files:
            if path.suffix.lower() == FILE_LIST:
                sources._add_list(path, depth=0)
            else:
                sources.files.append(path)
        if not sources.files:
            raise UserError(f"{args.design_name} lists no file.")
        for folder in sources.includes:
            if not folder.is_dir():
                raise UserError(f"The include folder {folder} does not exist.")
        sources.files = list(dict.fromkeys(sources.files))
        return sources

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
        if not (text := path.read_text("utf-8-sig", errors="replace").rstrip()):
            raise UserError(f"{path} is empty.")
    return text + "\n"


def copy_input(path: Path, copy: Path) -> None:
    """Copy a user's file to a name of ours, so that no name of theirs is ever part of a command."""
    with file_access(f"read {path}"):
        if copy.suffix == ".aig":
            _check_size(path)
            shutil.copyfile(path, copy)
        else:
            copy.write_text(read_text(path), "utf-8")


def read_error(tool: str, what: object, output: str, real_names: dict[str, object]) -> UserError:
    """Return a tool's complaint, with the user's names in place of those of our copies."""
    for copy, real in real_names.items():
        output = output.replace(copy, str(real))
    if "Assertion" in output:  # of its C code, which tells the user nothing
        output = "It stopped at one of its own checks, so the file is probably incomplete."
    return UserError(f"{tool} cannot read {what}:\n{output}")


def _check_size(path: Path) -> None:
    if (size := path.stat().st_size) > LARGEST_FILE or not path.is_file():
        raise UserError(f"{path} is not a file of at most {LARGEST_FILE / 1e6:.0f} MB.")
    if not size:
        raise UserError(f"{path} is empty.")
