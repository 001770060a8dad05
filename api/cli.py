"""The entry point of the `vbem` command."""

from vbem.interface.cli import main as main
