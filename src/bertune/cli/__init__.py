"""The commands. Each imports what it needs when it runs, and only this package knows Hydra."""
