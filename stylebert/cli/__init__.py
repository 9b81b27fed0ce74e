"""The `stylebert` command."""

from stylebert.cli.main import main

__all__ = ["main"]
