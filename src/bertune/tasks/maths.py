from bertune.tasks.metrics.scorer import f1

__all__ = ["f1"]
