from pathlib import Path


def write_report(folder: Path, texts: bool = True) -> Path:
    return folder / "report.html"
