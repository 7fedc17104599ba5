"""Wrong labels, in what a run trains on and nowhere else."""

import torch

from groksweep.trainables.numerics.random_streams import generator
from groksweep.trainables.parts.interfaces import Dataset, Examples


def noisy_data(task: Dataset, seed: int, share: float) -> tuple[Examples, Examples]:
    """A seed's training examples, with the noise, and its validation examples."""
    train, val = task.data_of(seed)
    return with_noise(train, task, share, generator(seed, "label noise")), val


def with_noise(examples: Examples, task: Dataset, share: float, draws: torch.Generator) -> Examples:
    """Give that share of the labels another class. A larger share includes a smaller one's."""
    if not share:
        return examples
    labels, classes = examples.targets.flatten().clone(), max(2, task._classes or 0)
    order = torch.randperm(len(labels), generator=draws)
    shifts = torch.randint(1, classes, (len(labels),), generator=draws)
    # Rounded at random, so that small batches have the share on average.
    wrong = order[: int(round(share * len(labels), 6) + float(torch.rand((), generator=draws)))]
    labels[wrong] = (labels[wrong] + shifts[wrong]) % classes
    return examples._replace(targets=labels.view_as(examples.targets))
