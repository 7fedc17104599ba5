"""A training script that knows nothing of groksweep: constants, and Lightning with W&B."""

import lightning
import torch
from lightning.pytorch.loggers import WandbLogger

LR = 0.01


class Identity(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)

    def training_step(self, x):
        self.log("loss", loss := (self.layer(x) - x).square().mean())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=LR)


trainer = lightning.Trainer(max_steps=10_000, log_every_n_steps=10, logger=WandbLogger())
trainer.fit(Identity(), torch.utils.data.DataLoader(torch.randn(640, 8), batch_size=64))
