"""Which of three optimizers ends with the lowest loss? For `groksweep run --until-decided`."""

import torch

from groksweep import Arm, Final, Steps, Study


def train(run, optimizer="Adam", lr=0.01):
    x = torch.randn(512, 4).to(run.device)
    y = (x[:, :1] * x[:, 1:2]).tanh() + 0.1 * torch.randn(512, 1).to(run.device)
    model = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    chosen = getattr(torch.optim, optimizer)(model.to(run.device).parameters(), lr=lr)
    for _ in run.steps(model=model, optimizer=chosen):
        errors = (model(x) - y).square()
        chosen.zero_grad()
        errors[:256].mean().backward()
        chosen.step()
        run.log(train_loss=errors[:256].mean(), val_loss=errors[256:].mean())


STUDY = Study(
    name="optimizers",
    description="Which optimizer ends with the lowest validation loss?",
    train=train,
    arms=[Arm("adam"), Arm("sgd", optimizer="SGD", lr=0.3), Arm("rmsprop", optimizer="RMSprop")],
    seeds=range(40),
    horizon=Steps(300),
    compare=Final("val_loss"),
)
