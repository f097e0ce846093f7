"""Running the `facevouch` command from tests."""

import json
import os
import subprocess
import sys

from typer.testing import CliRunner

from facevouch.cli.app import app

ENTRY_POINT = "from facevouch.cli.app import main; main()"


def run_cli(*arguments):
    """Run the command with `arguments` in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def parse_json_lines(result):
    """Parse the standard output of `result` as JSON Lines."""
    return [json.loads(line) for line in result.stdout.splitlines()]


def run_cli_subprocess(*arguments, before="", stdout=subprocess.PIPE, **environment):
    """Run the command with `arguments` in a subprocess, after the Python code `before`."""
    command = [sys.executable, "-c", f"{before}\n{ENTRY_POINT}", *arguments]
    return subprocess.run(command, env=os.environ | environment, stdout=stdout, stderr=subprocess.PIPE)
