"""The plan of whatever the user gives: a config, a stored Run, a script or a command.

Each reader but that of configs is imported only when it is needed, to keep the start quick.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from stepcalc._config.load import MAX_CONFIG_MB, as_tree, parse_file, read_text
from stepcalc._config.named_files import NamedFiles
from stepcalc._config.script_files import is_script
from stepcalc.errors import ConfigError, error_context
from stepcalc.files._source import RUN_FORMAT, Request, Source, plan_tree
from stepcalc.frameworks._detection import detect_framework
from stepcalc.frameworks._registry import load_framework


def plan_file(path: str, request: Request) -> Source:
    files = NamedFiles().beside(path)
    with error_context(path):
        text = read_text(path, MAX_CONFIG_MB)
        if is_script(text, path):
            from stepcalc.files._scripts import plan_script

            return plan_script(text, request, files)

        if request.env or request.command:
            flag = "--env" if request.env else "--command"
            raise ConfigError(f"{flag} is for a script; change a config's key with --set.")
        tree = as_tree(parse_file(text, path))
        if tree.get("format") == RUN_FORMAT:
            from stepcalc.files._stored_run import plan_stored_run

            return Source(plan=plan_stored_run(text, request.launch, request.overrides))

        launch = attrs.evolve(request.launch, files=files)
        framework = load_framework(launch.framework) if launch.framework else detect_framework(tree)
        plan = plan_tree(framework, tree, launch, request.overrides)
        return Source(plan=plan, framework=framework)


def plan_words(words: Sequence[str], request: Request) -> Source:
    """The plan of a command that the user's shell has expanded."""
    from stepcalc.files._scripts import plan_launch

    with error_context("the command"):
        return plan_launch(words, request)
