"""The subcommands of `duebook-verify`, one module each."""
