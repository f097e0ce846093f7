"""Installation of npm packages at test time, so that none is committed."""

import shutil
import subprocess


def run_npm(directory, *arguments):
    """Run npm with `arguments` in `directory`, and return the completed process."""
    path = shutil.which("npm")
    assert path, "npm is not on PATH."
    return subprocess.run([path, *arguments], cwd=directory, capture_output=True, text=True, timeout=300)


def install_packages(directory, *specifiers):
    """Install `specifiers` into `directory`, or with none, the dependencies in its package.json."""
    process = run_npm(directory, "install", "--prefix=.", "--no-audit", "--no-fund", *specifiers)
    assert process.returncode == 0, process.stderr
