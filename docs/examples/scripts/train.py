"""A training script that knows nothing of groksweep: flags, and W&B."""

import argparse

import torch
import wandb

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=100)
args = parser.parse_args()

wandb.init(project="identity", config=args)
model, x = torch.nn.Linear(8, 8), torch.randn(64, 8)
optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
for epoch in range(1, args.epochs + 1):
    optimizer.zero_grad()
    (loss := (model(x) - x).square().mean()).backward()
    optimizer.step()
    wandb.log({"loss": loss}, step=epoch)
