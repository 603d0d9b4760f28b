"""Epochs after the first on 12 MP photos, beside a plain torchvision ImageFolder loop."""

import csv
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from common import camera_jpegs, parser, report, seconds
from PIL import Image
from torchvision import datasets, transforms

from retigrade import train
from retigrade.datasets.load import load_data
from retigrade.models.folder import load_model
from retigrade.models.record import Record
from retigrade.parallel import usable_cores
from retigrade.training import loop
from retigrade.training.data.corpus import load_training_data
from retigrade.training.hardware import start_accelerator
from retigrade.training.networks.network import Network
from retigrade.training.objectives import Supervised
from retigrade.training.recipes.plan import load_recipe

EPOCHS = 3


def write_photos(originals: list[Path], folder: Path) -> None:
    """Each original is turned to several angles, since copies would count as duplicates."""
    for number, original in enumerate(originals):
        with Image.open(original) as photo:
            for angle in range(0, 360, 72):
                path = folder / ("val" if number < 2 else "train") / str(number % 5) / f"{number}-{angle}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                photo.rotate(angle).save(path, quality=80)


def plain_rate(folder: Path) -> float:
    recipe = load_recipe("default")
    steps = [
        transforms.Resize((recipe.network.size, recipe.network.size)),
        transforms.RandomHorizontalFlip(),
        transforms.RandomRotation(180),
        transforms.ColorJitter(0.3, 0.3, 0.3),
        transforms.ToTensor(),
    ]
    photos = datasets.ImageFolder(folder, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(
        photos, recipe.optimizer.batch_size, shuffle=True, num_workers=usable_cores(), persistent_workers=True
    )
    network = timm.create_model(recipe.network.backbone, num_classes=5)
    optimizer = torch.optim.AdamW(network.parameters())

    def epoch() -> None:
        for pixels, grades in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(pixels), grades).backward()
            optimizer.step()

    return len(photos) / statistics.mean([seconds(epoch) for _ in range(EPOCHS)][1:])


def our_rate(folder: Path, out: Path) -> float:
    """The grades are arbitrary, so the model may learn only one. The command would exit with 1 for that."""
    train(folder, out, settings={"pretrained": False, "epochs": EPOCHS})
    photos = sum(load_model(out).manifest.training["photos_by_grade"]["train"])
    epochs = list(csv.DictReader(Path(f"{out}.run/metrics.csv").read_text().splitlines()))
    return photos / statistics.mean(float(epoch["train_seconds"]) for epoch in epochs[1:])


def shares_of_a_step(folder: Path, cache: Path) -> dict[str, float]:
    """The time between two steps is spent waiting for the next batch."""
    recipe, spent = load_recipe("default", {"epochs": EPOCHS}), Counter()
    data = load_training_data(load_data(folder).photos, recipe, cache, Record())
    running = loop.Loop(Network.of(recipe), Supervised(recipe), data, recipe, start_accelerator())

    def timed(name: str, work: Callable) -> Callable:
        def timing(*arguments: object) -> object:
            started, output = time.perf_counter(), work(*arguments)
            spent[name] += time.perf_counter() - started
            return output

        return timing

    loop.augment, running._step = timed("augment", loop.augment), timed("step", running._step)
    whole = seconds(lambda: list(running.run(range(running.steps))))
    return {"share waiting for data": 1 - spent["step"] / whole, "share augmenting": spent["augment"] / whole}


def main() -> None:
    data = parser(__doc__).parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "photos")
        write_photos(camera_jpegs(data), folder)
        plain = plain_rate(folder / "train")  # first, since `train` tunes this process's allocator
        ours = our_rate(folder, Path(scratch, "model"))
        shares = shares_of_a_step(folder, Path(scratch, "cache"))
    report(
        {"retigrade train: photos a second": ours, "ImageFolder loop: photos a second": plain, "times": ours / plain}
        | shares
    )


if __name__ == "__main__":
    main()
