"""A training script that knows nothing of groksweep: Hydra, and printed lines."""

import hydra
import torch


@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    model, x = torch.nn.Linear(8, 8), torch.randn(64, 8)
    optimizer = torch.optim.Adam(model.parameters(), lr=config.optimizer.lr)
    for step in range(1, config.steps + 1):
        optimizer.zero_grad()
        (loss := (model(x) - x).square().mean()).backward()
        optimizer.step()
        print(f"step {step} loss {loss.item()}")


if __name__ == "__main__":
    main()
