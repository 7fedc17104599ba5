"""Settings that results in the first format do not have."""

LATER_SETTINGS: dict[str, object] = {
    "schedule": "constant",
    "warmup_fraction": 0.0,
    "micro_batch_size": None,
    "evaluate_every": 1,
    "snapshot_every": None,
    "loss_precision": "float32",
    "precision": "float32",
    "threads": 1,
}
"""With the values that those runs were trained with.

A user's regularizer may have a field of the same name. The bare name then sets that field, so that
a study file does not change its meaning when we add a setting.
"""
