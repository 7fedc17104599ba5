"""What was run and how it was analyzed: a paragraph for a paper, and every setting."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from groksweep.analysis.inference.design import comparisons_of
from groksweep.analysis.report.blocks.document import Paragraph, Section, Table
from groksweep.analysis.report.factors import levels_in_words
from groksweep.analysis.report.figures.curves import in_words
from groksweep.analysis.report.search import search_methods
from groksweep.analysis.report.verdicts import ONE_BY_ONE
from groksweep.analysis.results import Results
from groksweep.analysis.words import count
from groksweep.trainables.record.events import Above

_SIGN_TESTS = (
    "by exact sign tests within seeds, with a step-down correction for the arms that also covers "
    "claims of equivalence. The effect is the median over the seeds, with its interval from order "
    "statistics."
)
_STATISTICS = {
    "survival": "Runs without the event by the horizon are censored, and so are diverged runs. "
    "Times are summarized by Kaplan–Meier medians and by the restricted mean time (RMST) to the "
    "shortest horizon, and rates have exact intervals.",
    "value_contrasts": f"Diverged runs count as the worst. Arms are compared {_SIGN_TESTS}",
    "time_contrasts": f"Each arm's times are compared with the control's {_SIGN_TESTS} Times that "
    "censoring or the evaluations leave unordered are ties. Failures are compared by McNemar's "
    "exact test.",
    "until_decided": "Seeds were added in batches until each arm differed or was equivalent. The "
    "tests are group-sequential, with an error of at most 5% over all arms and looks, and the "
    "effects have repeated confidence intervals.",
    "kappa_contrasts": "κ is compared at the same age, by sign tests on the seeds' ratios.",
}
_REGULARIZERS = {
    "baseline": "no regularizer",
    "spectral_norm": "spectral normalization",
    "svb": "bounds on the singular values (SVB)",
    "srip": "a penalty on the singular value furthest from 1 (SRIP)",
    "linear_srip": "a penalty that pulls all singular values toward 1 (LinearSRIP)",
    "power_srip": "SRIP, squared, from one power iteration",
    "l2": "an ℓ2 penalty",
    "nuclear_norm": "a penalty on the nuclear norm",
    "grokfast": "a filter that amplifies slow gradients (Grokfast)",
    "ortho_grad": "gradients orthogonal to the weights (⊥Grad)",
    "intervention": "an edit of the weights",
}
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
    "penalty_reduction": "sum",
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


def methods_paragraph(results: Results, sections: Sequence[Section]) -> str:
    """Only the methods behind what the `sections` hold are stated."""
    shared, runs, is_loop = _shared(results), results.runs, results.record.any_arm.is_loop
    horizons = " to ".join(dict.fromkeys(f"{n:,}" for n in results.horizons.agg(["min", "max"])))
    varied = dict.fromkeys(k for own in results.settings.values() for k in own if k not in shared)
    seeds = _seeds(results)
    sentences = [
        search_methods(results),
        f"We trained {count(len(runs), 'run')}: {count(len(results.arms), 'arm')} on "
        f"{seeds}, for at most {horizons} {results.time_unit}s.",
        *_setup_sentences(shared, varied, is_loop=is_loop),
        "A seed sets the random generators at the start, in every arm alike."
        if is_loop
        else "A seed fixes the data split, the initial weights and the batch order in every arm.",
        f"The arms differ in {', '.join(varied)}." if varied else "",
        levels_in_words(results),
        _forks(results),
        f"The control is {results.control}."
        if len(results.arms) > 1 and not results.is_search
        else "",
        _grokking(results),
        (
            "κ is the geometric mean, over a model's matrices, of the ratio of the largest to the "
            "smallest singular value, computed in float64."
            if results.has_kappa
            else ""
        ),
    ]
    if not results.one_seed and not results.is_search:
        estimated = {name for section in sections for name, one in section.numbers.items() if one}
        sentences += [text for name, text in _STATISTICS.items() if name in estimated]
        sentences += [text for section in sections for text in section.methods]
        sentences.append("Intervals are 95%.")
    return " ".join(
        [*filter(None, sentences), f"We used {_versions(results, 'groksweep', 'torch')}."]
    )


def what_was_run(results: Results) -> str:
    """Sum up the design for the report's first screen."""
    task = "" if results.record.any_arm.is_loop else _task_in_words(_shared(results))
    seeds = _seeds(results)
    if results.is_search:
        arms = f"{count(len(results.arms), 'candidate')} of a search"
    elif len(results.arms) > 1:
        arms = f"{len(results.arms):,} arms (variants of the set-up), each"
    else:
        arms = "One set-up,"
    sentence = (
        f"{arms} trained{f' on {task}' * bool(task)} with {seeds}, for at most "
        f"{count(int(results.horizons.max()), results.time_unit)}."
    )
    return " ".join(filter(None, (sentence, *_arms_in_words(results), _grokking(results))))


def _arms_in_words(results: Results) -> Iterator[str]:
    """Say how each arm differs from its control. A grid's names do, and many would not be read."""
    arms = results.record.arms
    parents = {arm: parent for arm, (parent, _) in results.record.forks.items()}
    against = comparisons_of(arms, results.control, parents)
    if not 0 < len(against) < ONE_BY_ONE or results.is_search:
        return
    yield f"The control is {results.control}."
    for arm, other in against.items():
        changes = _changes(arms[arm].settings, arms[other].settings)
        if fork := arms[arm].fork:
            start = f"{arm} goes on from {other} at {results.unit} {fork.age:,}"
            yield f"{start}, with {changes}." if changes else f"{start}."
        elif changes and not arms[arm].factors:
            yield f"{arm} has {changes}."


def _changes(own: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    """A new part brings its own settings, which the report's section on settings lists."""
    changes = []
    for key, value in own.items():
        if key == "method" and value != theirs.get(key):
            changes.append(_REGULARIZERS.get(value, str(value).replace("_", " ")))
        elif key in theirs and value != theirs[key]:
            changes.append(
                f"{key.replace('_', ' ')} {_value(value)} in place of {_value(theirs[key])}"
            )
        elif key not in theirs and key in ("strength", "optimizer", "model", "task"):
            changes.append(f"with {key} {_value(value)}" if changes else f"{key} {_value(value)}")
    more = f", and {count(len(changes) - 3, 'more change')}" if len(changes) > 3 else ""
    return ", ".join(changes[:3]) + more


def settings_section(results: Results) -> Section:
    shared = _shared(results)
    rows = [
        (arm, _written({key: value for key, value in settings.items() if key not in shared}))
        for arm, settings in results.settings.items()
    ]
    shown = {key: value for key, value in shared.items() if (key, value) != ("grok_accuracy", None)}
    section = Section("Settings", [Paragraph(f"In every arm: {_written(shown)}.")])
    if len(rows) > 1:
        section.blocks.append(Table("What differs between arms", ("arm", "settings"), rows))
    section.blocks.append(Paragraph(f"First run with {_versions(results)}."))
    return section


def _seeds(results: Results) -> str:
    fewest, most = results.runs.groupby("arm")["seed"].nunique().agg(["min", "max"])
    return (f"{fewest} to " if fewest < most else "") + count(most, "seed")


def _forks(results: Results) -> str:
    if not (forks := results.record.forks):
        return ""
    each = (
        f"{arm} from {parent} at {results.unit} {age:,}" for arm, (parent, age) in forks.items()
    )
    text = f"Some arms fork from another, with its weights and optimizer state: {', '.join(each)}."
    if results.awaited:
        text += " Each is compared with its parent from then on, on the seeds that were still open."
    return text


def _versions(results: Results, *only: str) -> str:
    versions = results.record.versions.items()
    return ", ".join(f"{name} {number}" for name, number in versions if name in only or not only)


def _grokking(results: Results) -> str:
    if question := results.record.question:
        return f"The arms are compared by their {question.in_words(results.unit)}."
    events = results.main_events
    if len(events) != 1:
        return (
            "A run groks at the first evaluation that reaches its grok_accuracy." if events else ""
        )
    event = events.pop()
    is_share = event.measure.endswith("accuracy") and 0 < event.threshold <= 1
    level = f"{100 * event.threshold:g}%" if is_share else f"{event.threshold:g}"
    return (
        f"A run {results.words.present} when its {in_words(event.measure)} first "
        f"{'reaches' if isinstance(event, Above) else 'falls to'} {level}"
        + (f", and stays there for {event.held} evaluations" if event.held > 1 else "")
        + "."
    )


def _shared(results: Results) -> dict[str, Any]:
    first, *others = results.settings.values()
    return {k: v for k, v in first.items() if all(k in s and s[k] == v for s in others)}


def _written(settings: dict[str, Any]) -> str:
    def text(value: object) -> str:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return "+".join(value)
        return str(value)

    return ", ".join(f"{key}={text(value)}" for key, value in settings.items())


def _task_in_words(shared: Mapping[str, Any]) -> str:
    """Name the task. The name is empty where the arms differ in it."""
    if "task" in shared:
        return str(shared["task"]).replace("_", " ")
    if "operation" in shared and "p" in shared:
        return f"{_OPERATIONS[shared['operation']]} mod {shared['p']}"
    return "language modelling" if "context" in shared else ""


def _setup_sentences(
    shared: Mapping[str, Any], varied: Mapping[str, None], *, is_loop: bool
) -> list[str]:
    left = {key: value for key, value in shared.items() if value is not None}
    left = {key: value for key, value in left.items() if key not in _WITHOUT_EFFECT}
    if is_loop and "command" in left and "train" not in left:
        return [f"Each run is the command `{left.pop('command')}`{_others(', with ', left)}."]
    if is_loop:
        function = left.pop("train", "train")
        return [f"Each run calls the function {function}{_others(', with ', left)}."]
    left = {key: value for key, value in left.items() if _SWITCHED_OFF.get(key, ...) != value}

    def said(phrases: Mapping[str, str]) -> list[str]:
        return [text.format(_value(left.pop(key))) for key, text in phrases.items() if key in left]

    sentences = []
    if task := _task_in_words(shared):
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
        if shared.get("init_std", ...) is None and "model" not in shared:
            parts.append("PyTorch's default initialization")
        if (layer_norm := left.pop("layer_norm", None)) == "after":
            parts.append("LayerNorm after each sublayer")
        elif layer_norm is not None:
            parts.append("LayerNorm" if layer_norm else "no LayerNorm")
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
        return f"({', '.join(one if isinstance(one, str) else _value(one) for one in value)})"
    return f"{value:g}" if isinstance(value, float) else _NAMES.get(str(value), str(value))
