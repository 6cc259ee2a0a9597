"""Whether a file is a launch script, and not a config."""

from __future__ import annotations

import re

from stepcalc.errors import ConfigError

SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".slurm", ".sbatch", ".pbs", ".job", ".sub")

_CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
_SHEBANG = re.compile(r"\s*#!.*\b(ba|da|k|z)?sh\b")
_PYTHON_SHEBANG = re.compile(r"\s*#!.*\bpython")
_SHELL_LINE = re.compile(
    r"^(#SBATCH |export \w+=|(\w+=\S* )*(torchrun|accelerate|deepspeed|srun|python[\d.]*) +[^\s:=]"
    r"|[\w-]+ (\w+ )?(--\w|\S+\.ya?ml\b))",
    re.MULTILINE,
)


def is_script(text: str, path: str) -> bool:
    """Told by its suffix, or else by its first line or by a line that only a script has."""
    name = path.lower()
    if name.endswith((".py", ".ipynb")) or _PYTHON_SHEBANG.match(text):
        raise ConfigError(
            "it is Python code, which stepcalc never runs; give the command that launches it, "
            "as in `stepcalc plan --samples N -- python train.py FLAGS`."
        )
    if name.endswith(SCRIPT_SUFFIXES) or _SHEBANG.match(text):
        return True
    return not name.endswith(_CONFIG_SUFFIXES) and bool(_SHELL_LINE.search(text))
