"""An ordinary training script, with a DataLoader and a scheduler, swept over weight decay.

Three lines differ from the script alone. Each says what it was. The keyword `device` receives the
run's.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from groksweep import Above, Steps, Study, grid


def train(run, p=23, width=128, lr=0.01, weight_decay=1.0, device="cpu"):  # was: without `run`
    pairs = torch.cartesian_prod(torch.arange(p), torch.arange(p))[torch.randperm(p * p)]
    pairs = pairs.to(device)
    inputs, labels = F.one_hot(pairs, p).flatten(1).float(), pairs.sum(dim=1) % p
    cut = int(0.8 * p * p)
    loader = DataLoader(TensorDataset(inputs[:cut], labels[:cut]), batch_size=128, shuffle=True)

    model = nn.Sequential(nn.Linear(2 * p, width), nn.ReLU(), nn.Linear(width, p)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, weight_decay=weight_decay)
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=20)

    def accuracy(rows):
        return (model(inputs[rows]).argmax(dim=1) == labels[rows]).float().mean()

    for epoch in run.steps(model=model, optimizer=optimizer, warmup=warmup):  # was: range(1, 1501)
        for x, y in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
        warmup.step()
        if epoch % 5 == 0:
            seen, unseen = accuracy(slice(cut)), accuracy(slice(cut, None))
            run.log(train_accuracy=seen, val_accuracy=unseen)  # was: print(epoch, seen, unseen)


STUDY = Study(
    name="own_loop",
    train=train,
    arms=grid(weight_decay=[1.0, 0.3, 0.0]),
    seeds=range(8),
    horizon=Steps(1500),
    events={"grok": Above("val_accuracy", 0.9)},
)
