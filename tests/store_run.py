"""Adds the present format's folder to `stored/`: a toy model, its data, a finished run and an interrupted one."""

from contextlib import chdir, suppress
from pathlib import Path

import bertune
from bertune.errors import Interrupted
from bertune.runs.folder import FORMAT_VERSION
from toys import make_model, signal_at, toy_rows, write_csv

SETTINGS = "data=file data.train=rows.csv model.name=start data.max_length=32 optim.lr=2e-2 trainer.max_epochs=8"
PORTABLE = "model.dropout=0 head.dropout=0 trainer.precision=32 trainer.accelerator=cpu"

if __name__ == "__main__":
    (folder := Path(__file__).resolve().parent / "stored" / f"format{FORMAT_VERSION}").mkdir(parents=True)
    with chdir(folder):
        make_model("bert", "start", width=8)
        write_csv(Path("rows.csv"), toy_rows(64))
        bertune.train(f"{SETTINGS} {PORTABLE} hydra.run.dir=finished")
        with suppress(Interrupted):
            bertune.train(f"{SETTINGS} {PORTABLE} hydra.run.dir=interrupted", [signal_at("train_batch_end", 22)])
    for file in folder.glob("*/result.json"):  # its paths must lead from the folder, wherever that is copied to
        file.write_text(file.read_text().replace(f"{folder}/", ""))
    for file in [*folder.glob("*/report.html"), *folder.glob("*/.lock")]:
        file.unlink()
