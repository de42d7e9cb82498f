"""What is recorded, and what the user is told, when a run does not finish."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from safetensors import SafetensorError

from bertune.core import terminal
from bertune.core.overwriting import remove_if_ours
from bertune.errors import Interrupted, Pruned, UserError, first_line
from bertune.runs import Run


@contextmanager
def record_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except Pruned:
        run.update(status="pruned")
        run.drop_checkpoint()
        remove_if_ours(run.model)
        raise
    except Interrupted:
        run.update(status="interrupted")
        if not run.record.sweep:
            terminal.note(f"To continue: {run.resume_command}", "Stopped")
        raise
    except Exception as error:
        with suppress(OSError):  # the disk may be what failed
            run.update(status="failed", error=first_line(error))
        raise


@contextmanager
def explain_resource_errors(run: Run) -> Iterator[None]:
    """Say what to do about a lack of memory or disk. Libraries wrap these errors, so they are known by their text."""
    try:
        yield
    except (OSError, RuntimeError, MemoryError, SafetensorError) as error:
        text = f"{error!r} {error.__context__!r}".lower()
        if any(sign in text for sign in ("no space left", "quota exceeded", "file too large")):
            after = f"what was saved before is whole. Then: {run.resume_command}" if run.exists else "then start again."
            raise UserError(f"The disk is full. Free some space; {after}") from error
        if any(sign in text for sign in ("out of memory", "allocate memory", "memoryerror")):
            raise UserError(
                "Out of memory. Halve data.batch_size and double trainer.accumulate_grad_batches for the same "
                "result in less memory, or lower data.max_length, or freeze layers with model.freeze."
            ) from error
        raise
