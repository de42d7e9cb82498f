"""Fitting a run into a time. The clock is simulated, and a step's cost goes by its tokens."""

import time
from types import SimpleNamespace

import pytest

from bertune.training.callbacks import budget, meter, progress
from bertune.training.module import FineTuneModule
from toys import on, same_weights


@pytest.fixture
def machine(monkeypatch):
    machine, step = SimpleNamespace(now=0.0, seconds_per_token=0.01), FineTuneModule.training_step

    def timed_step(self, batch, batch_idx):
        machine.now += machine.seconds_per_token * len(batch.ids)
        return step(self, batch, batch_idx)

    monkeypatch.setattr(FineTuneModule, "training_step", timed_step)
    clock = SimpleNamespace(perf_counter=lambda: machine.now, monotonic=lambda: machine.now + time.monotonic())
    for module in (budget, meter, progress):
        monkeypatch.setattr(module, "time", clock)
    return machine


@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_schedule_fills_the_budget_and_the_step_count_repeats_the_run(train, machine, capsys, accumulate):
    settings = ["monitor=loss", f"trainer.accumulate_grad_batches={accumulate}"]
    run = train("budget=2m", *settings)
    assert run.result["train_seconds"] == pytest.approx(120, rel=0.1)
    repeat = capsys.readouterr().out.partition("exactly with ")[2].splitlines()[0].split()
    assert f"trainer.max_steps={run.result['train_steps']}" in repeat
    assert same_weights(run, train(*settings, *repeat))


@pytest.mark.parametrize("factor", [0.5, 3])
def test_the_budget_holds_when_the_machine_changes_speed(train, machine, factor):
    rates = []

    def change(trainer, *_):
        rates.append(trainer.optimizers[0].param_groups[0]["lr"])
        machine.seconds_per_token = 0.01 * factor if trainer.global_step > 20 else 0.01

    result = train("budget=1m", callbacks=[on(train_batch_end=change)]).result
    assert result["train_seconds"] == pytest.approx(60, rel=0.1)
    assert result["train_steps"] != result["planned_steps"]
    assert rates[-1] == 0


@pytest.mark.parametrize(("seconds_per_token", "warned"), [(1, False), (5, True)])
def test_a_run_of_hours_says_so_at_the_start(train, machine, capsys, seconds_per_token, warned):
    machine.seconds_per_token, early = seconds_per_token, []
    train(callbacks=[on(train_batch_end=lambda t, *_: t.global_step == 4 and early.append(capsys.readouterr().err))])
    assert ("budget=20m" in early[0] and "recipe=fast" in early[0]) == warned
