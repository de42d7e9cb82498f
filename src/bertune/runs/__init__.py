"""Run folders: their files, and how runs are compared."""

from bertune.runs.folder import Run

__all__ = ["Run"]
