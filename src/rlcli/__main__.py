"""`python -m rlcli`, which behaves as the `rlcli` command does."""

import sys
from pathlib import Path

# `-m` puts the working directory first on the path. It may be a stranger's run, with a `jax.py`.
if not sys.flags.safe_path and sys.path[0] == str(Path.cwd()):
    del sys.path[0]

from rlcli.cli.app import main

main()
