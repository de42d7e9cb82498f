"""`report.html` for a run or a sweep: one file that needs no network. Nothing here imports torch."""

from bertune.report.writing import claim_report, write_report

__all__ = ["claim_report", "write_report"]
