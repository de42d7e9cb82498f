"""The commands. Only the module of the command that was asked for is imported, so each starts quickly."""
