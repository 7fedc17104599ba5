import torch

from groksweep import Below, Steps, Study, grid


def train(run, lr=0.01):  # the keywords are the settings
    model, x = torch.nn.Linear(8, 8).to(run.device), torch.randn(64, 8).to(run.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    for _ in run.steps(model=model, optimizer=optimizer):  # was: range(2000)
        optimizer.zero_grad()
        (loss := (model(x) - x).square().mean()).backward()
        optimizer.step()
        run.log(loss=loss)  # was: print(loss)


STUDY = Study(
    name="short_loop",
    train=train,
    arms=grid(lr=[0.01, 0.03]),
    horizon=Steps(2000),
    events={"fit": Below("loss", 1e-4)},
)
