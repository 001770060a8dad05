"""`python -m vbem` is the `vbem` command."""

from vbem.interface.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
