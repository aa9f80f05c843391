"""Lets `python -m popout` run the command line."""

from popout.cli import main

main()
