"""The settings that all arms share, in a paper's words. What was not used goes unsaid."""

from collections.abc import Mapping
from typing import Any

from groksweep.analysis.words import count

_OPERATIONS = {"add": "addition", "subtract": "subtraction", "multiply": "multiplication"}
_OPERATIONS["divide"] = "division"
_NAMES = {"relu": "ReLU", "gelu": "GeLU", "silu": "SiLU", "selu": "SeLU", "mlp": "an MLP"}
_NAMES |= {"sgd": "SGD", "adam": "Adam", "muon": "Muon"}
_SWITCHED_OFF = {
    "method": "baseline",
    "schedule": "constant",
    "warmup_fraction": 0,
    "warmup_steps": 0,
    "label_noise": 0,
    "init_scale": 1,
    "evaluate_every": 1,
    "loss_precision": "float32",
    "precision": "float32",
    "tf32": False,
    "accuracy": "auto",
    "attention_bias": True,
    "layers": ["embed", "attn", "mlp", "unembed"],
    "momentum": 0,
}
_WITHOUT_EFFECT = ("threads", "snapshot_every", "snapshots_per_decade", "grok_accuracy", "measures")
_OF_THE_MODEL = {
    "width": "width {}",
    "heads": "{} heads",
    "mlp_width": "MLP width {}",
    "activation": "{}",
    "init_std": "initial standard deviation {}",
}
_OF_THE_OPTIMIZER = {
    "lr": "learning rate {}",
    "weight_decay": "weight decay {}",
    "betas": "β = {}",
    "eps": "ε = {}",
    "batch_size": "batches of up to {}",
}


def task_in_words(shared: Mapping[str, Any]) -> str:
    """Empty where the arms differ in it."""
    if "task" in shared:
        return str(shared["task"]).replace("_", " ")
    if "operation" in shared and "p" in shared:
        return f"{_OPERATIONS[shared['operation']]} mod {shared['p']}"
    return "language modelling" if "context" in shared else ""


def setup_sentences(
    shared: Mapping[str, Any], varied: Mapping[str, None], *, is_loop: bool
) -> list[str]:
    left = {key: value for key, value in shared.items() if value is not None}
    left = {key: value for key, value in left.items() if key not in _WITHOUT_EFFECT}
    if is_loop:
        function = left.pop("train", "train")
        return [f"Each run calls the function {function}{_others(', with ', left)}."]
    left = {key: value for key, value in left.items() if _SWITCHED_OFF.get(key, ...) != value}

    def said(phrases: Mapping[str, str]) -> list[str]:
        return [text.format(_value(left.pop(key))) for key, text in phrases.items() if key in left]

    sentences = []
    if task := task_in_words(shared):
        for key in ("task",) if "task" in left else ("operation", "p"):
            left.pop(key, None)
        share = left.pop("train_fraction", None)
        sentences.append(
            f"The task is {task}" + (f", with {share:.0%} for training." if share else ".")
        )
    if "model" not in varied:
        model, layer = left.pop("model", "a transformer"), "layer" if "model" in shared else "block"
        parts = [count(left.pop("depth"), layer)] if isinstance(left.get("depth"), int) else []
        parts += said(_OF_THE_MODEL)
        if "layer_norm" in left:
            parts.append("LayerNorm" if left.pop("layer_norm") else "no LayerNorm")
        sentences.append(f"The model is {_value(model)}{_in_brackets(parts)}.")
    if "optimizer" not in varied:
        optimizer = left.pop("optimizer", "AdamW")
        for key in ("betas", "eps") if optimizer == "sgd" else ():
            left.pop(key, None)
        loss = f" on the {str(left.pop('loss')).replace('_', '-')} loss" if "loss" in left else ""
        sentences.append(
            f"It is trained{loss} by {_value(optimizer)}{_in_brackets(said(_OF_THE_OPTIMIZER))}."
        )
    if left:
        sentences.append(f"{_others('Further settings are ', left)}.")
    return sentences


def _others(opening: str, settings: Mapping[str, Any]) -> str:
    pairs = ", ".join(f"{key} = {_value(value)}" for key, value in settings.items())
    return pairs and opening + pairs


def _in_brackets(parts: list[str]) -> str:
    return f" ({', '.join(parts)})" if parts else ""


def _value(value: object) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_value, value))})"
    return f"{value:g}" if isinstance(value, float) else _NAMES.get(str(value), str(value))
