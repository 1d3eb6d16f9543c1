"""A MONAI U-Net as its tutorials set one up: residual units, Dice and cross-entropy, AdamW. peers.py runs it."""

import math

import numpy as np
import torch
from monai import transforms
from monai.data import list_data_collate
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from monai.utils import set_determinism
from peer import ARRAYS, BATCH, WEIGHTS, like_ours, predict_splits, run, train_for_the_time

RATE = 1e-3
BOTH = ("image", "label")
normalised = transforms.NormalizeIntensity()


def build():
    channels = ARRAYS["val_images"].shape[1]
    return like_ours(UNet(2, channels, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2))


def train():
    set_determinism(0, use_deterministic_algorithms=False)
    network, images, masks = build(), ARRAYS["train_images"], ARRAYS["train_majority"]
    optimiser, rng = torch.optim.AdamW(network.parameters(), RATE), np.random.default_rng(0)
    loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    augment = transforms.Compose(
        [
            transforms.RandFlipd(BOTH, 0.5, 0),
            transforms.RandRotate90d(BOTH, 0.75),
            transforms.RandAffined(
                BOTH, prob=0.3, rotate_range=0.5, scale_range=(0.2, 0.2), mode=("bilinear", "nearest")
            ),
            transforms.RandScaleIntensityd("image", 0.1, 0.5),
            transforms.RandShiftIntensityd("image", 0.1, prob=0.5),
        ]
    )

    def step(progress):
        optimiser.param_groups[0]["lr"] = RATE * (1 + math.cos(math.pi * progress)) / 2
        chosen = rng.choice(len(images), BATCH, replace=False)
        batch = list_data_collate([augment({"image": normalised(images[i]), "label": masks[i, None]}) for i in chosen])
        optimiser.zero_grad()
        loss(network(batch["image"].as_tensor()), batch["label"].as_tensor()).backward()
        optimiser.step()

    train_for_the_time(network, step)


@torch.no_grad()
def predict():
    network = build().eval()
    network.load_state_dict(torch.load(WEIGHTS))
    predict_splits(lambda image: network(normalised(image).as_tensor()[None]).softmax(1)[0, 1].numpy())


if __name__ == "__main__":
    run(lambda: None, train, predict)
