"""In a file of its own: without cloudpickle, all of a loop's globals count as its state."""

import torch
from torch import nn


def train(run):
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4)).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    average = torch.zeros((), device=run.device)
    for _ in run.steps(model=model, optimizer=optimizer, average=average):
        inputs = torch.randn(16, 4, device=run.device)
        optimizer.zero_grad()
        (loss := (model(inputs) - inputs).square().mean()).backward()
        optimizer.step()
        run.log(loss=average.lerp_(loss.detach(), 0.5), is_on_the_gpu=inputs.is_cuda)
