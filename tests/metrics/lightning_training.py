"""Trains with Lightning in two processes, then in one. Each writes its scores into the dataset."""

import json
import sys
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader, Subset
from torchvision.transforms import v2

from salnet.data import SaliencyDataset
from salnet.metrics import SaliencyMetrics


class SaliencyModule(lightning.LightningModule):
    def __init__(self, root):
        super().__init__()
        self.root, self.history = root, []
        # In float64, the order in which gradients are summed does not move the scores.
        self.network = torch.nn.Conv2d(3, 1, 3, padding=1, dtype=torch.float64)
        self.metrics = SaliencyMetrics()

    def create_loader(self, split, transform=None):
        """Unlike DistributedSampler, this repeats no image to give the processes equal lengths."""
        dataset = SaliencyDataset(self.root, split, transform)
        indices = range(self.global_rank, len(dataset), self.trainer.world_size)
        return DataLoader(Subset(dataset, indices), batch_size=4)

    def train_dataloader(self):
        return self.create_loader("train", v2.Resize((32, 32)))

    def val_dataloader(self):
        return self.create_loader("val")

    def training_step(self, batch):
        images, masks = (tensor.double() for tensor in batch)
        return torch.nn.functional.binary_cross_entropy_with_logits(
            self.network(images - 0.5), masks
        )

    def validation_step(self, batch):
        images, masks = batch
        self.metrics.update(self.network(images.double() - 0.5).sigmoid(), masks)

    def on_validation_epoch_end(self):
        self.history.append({name: score.item() for name, score in self.metrics.compute().items()})
        self.metrics.reset()
        path = self.root / f"{self.trainer.world_size}-{self.global_rank}.json"
        path.write_text(json.dumps(self.history))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for process_count, strategy in ((2, "ddp_fork"), (1, "auto")):
        torch.manual_seed(0)
        lightning.Trainer(
            accelerator="cpu",
            devices=process_count,
            strategy=strategy,
            use_distributed_sampler=False,
            max_epochs=3,
            barebones=True,
        ).fit(SaliencyModule(Path(sys.argv[1])))
