"""A model with its optimizer and regularizer: one step, one evaluation, and its state by name."""

import hashlib
import math
from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.adamw import AdamW
from trainables.draws import stream_seed
from trainables.errors import InputError
from trainables.fast_forward import fast_logits
from trainables.hooks import Context, is_built_in
from trainables.settings import Settings
from trainables.tasks import Examples

_EVALUATION_BATCH = 1024  # its hidden activations still fit in a CPU's cache


class Learner:
    def __init__(self, settings: Settings, seed: int, device: torch.device) -> None:
        self.settings = settings
        self.seed = seed
        self.steps = 0
        self._shapes = settings.model.shapes(settings.task.vocabulary)
        initial = settings.model.initial_weights(settings.task.vocabulary, seed)
        # One flat tensor, so that the optimizer and gradient hooks take a few operations in all.
        self.parameters = torch.cat([w.flatten() for w in initial.values()]).to(device)
        self.weights = self._by_name(self.parameters)
        self._optimizer = AdamW(
            self.parameters,
            lr=settings.lr,
            weight_decay=settings.weight_decay,
            betas=settings.betas,
        )
        self._targets = [
            name
            for name, group in settings.model.matrices().items()
            if group in settings.regularizer.layers
        ]
        self._hook_state: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)

    def step(self, batch: Examples) -> Tensor:
        """Take one optimizer step, and return its objective: the loss plus the penalties."""
        if not is_built_in(type(self.settings.regularizer)):
            torch.manual_seed(stream_seed(self.seed, "global", self.steps))
        parameters = self.parameters.detach().requires_grad_()
        weights = self._by_name(parameters)

        perturbed = {n: self._hook("perturb_weight", weights[n], n) for n in self._targets}
        logits = fast_logits(
            self.settings.model, weights | perturbed, batch.operands, self._perturb_output
        )
        penalties = [self._hook("penalty", weights[name], name) for name in self._targets]
        objective = F.cross_entropy(logits, batch.answers) + torch.stack(penalties).sum(dim=0)
        (gradient,) = torch.autograd.grad(objective, parameters)

        with torch.no_grad():
            self._optimizer.step(self._hook("transform_gradient", gradient, "gradient"))
            for name in self._targets:
                self.weights[name].copy_(self._hook("project", self.weights[name], name))
        self.steps += 1
        return objective.detach()

    def evaluate(self, examples: Examples) -> tuple[float, float]:
        """Return the mean loss and the accuracy, without dropout, noise or penalties."""
        size = len(examples.answers)
        totals = self.parameters.new_zeros(2, dtype=torch.float64)
        for start in range(0, size, _EVALUATION_BATCH):
            batch = examples.take(slice(start, start + _EVALUATION_BATCH))
            logits = fast_logits(self.settings.model, self.weights, batch.operands)
            totals[0] += F.cross_entropy(logits, batch.answers, reduction="sum")
            totals[1] += (logits.argmax(dim=-1) == batch.answers).sum()
        loss, correct = totals.tolist()
        return loss / size, correct / size

    def weights_sha256(self) -> str:
        """Hash the weights' bytes, in the order of their names."""
        digest = hashlib.sha256()
        for name in sorted(self.weights):
            digest.update(self.weights[name].cpu().numpy().tobytes())
        return digest.hexdigest()

    def state(self) -> dict[str, Tensor]:
        """Everything that the next step depends on. The tensors are the live ones, not copies."""
        state = {"adamw/steps": self._optimizer.steps}
        for prefix, flat in (
            ("weights", self.parameters),
            ("adamw/mean", self._optimizer.mean),
            ("adamw/square", self._optimizer.square),
        ):
            state |= {f"{prefix}/{name}": part for name, part in self._by_name(flat).items()}
        for name, kept in self._hook_state.items():
            for key, tensor in kept.items():
                if not isinstance(key, str) or not isinstance(tensor, Tensor):
                    raise InputError(
                        f"context.state[{key!r}] is a {type(tensor).__name__}. Checkpoints hold "
                        "only tensors under string keys: wrap it in torch.tensor()."
                    )
                state[f"regularizer/{name}/{key}"] = tensor
        return state

    def load(self, saved: dict[str, Tensor]) -> None:
        self._hook_state.clear()
        for name, tensor in self.state().items():
            tensor.copy_(saved[name])
        for path, tensor in saved.items():
            if path.startswith("regularizer/"):
                _, name, key = path.split("/", 2)
                self._hook_state[name][key] = tensor.to(self.parameters.device, copy=True)
        self.steps = int(self._optimizer.steps)

    def _by_name(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([math.prod(shape) for shape in self._shapes.values()], dim=-1)
        return {
            name: part.unflatten(-1, shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    def _perturb_output(self, output: Tensor, sublayer: str) -> Tensor:
        group = "mlp" if sublayer.endswith("mlp") else "attn"
        if group not in self.settings.regularizer.layers:
            return output
        return self._hook("perturb_output", output, sublayer)

    def _hook(self, hook: str, tensor: Tensor, name: str) -> Tensor:
        regularizer = self.settings.regularizer
        context = Context(name, self.steps, self._hook_state[name], self.seed, f"{hook}/{name}")
        result = getattr(regularizer, hook)(tensor, context)
        # A wrong shape would often broadcast, and train something other than what was meant.
        expected = tensor.shape[:-2] if hook == "penalty" else tensor.shape
        if not isinstance(result, Tensor) or result.shape != expected:
            found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else repr(result)
            raise InputError(
                f"{type(regularizer).__name__}.{hook} returned {found} for {name!r}, "
                f"but must return a tensor of shape {tuple(expected)}."
            )
        return result
