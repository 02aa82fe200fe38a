"""The command line. Each command parses, calls the API and prints."""

from duebook.cli.group import main as main
