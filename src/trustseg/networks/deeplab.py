"""The TMS paper's network."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional


def coco_weights() -> Any:
    from torchvision.models.segmentation import DeepLabV3_ResNet101_Weights

    return DeepLabV3_ResNet101_Weights.COCO_WITH_VOC_LABELS_V1


class DeepLab(nn.Module):
    """torchvision's DeepLabV3-ResNet-101 with a new last layer. `pretrained` takes its COCO weights from the cache."""

    def __init__(self, outputs: int, pretrained: bool) -> None:
        from torchvision.models import segmentation

        super().__init__()
        weights = coco_weights() if pretrained else None
        model = segmentation.deeplabv3_resnet101(weights=weights, weights_backbone=None, progress=False)
        self.encoder = model.backbone
        self.pyramid = nn.Sequential(*list(model.classifier)[:-1])
        self.head = nn.Conv2d(model.classifier[-1].in_channels, outputs, 1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        features = self.pyramid(self.encoder(inputs)["out"])
        return functional.interpolate(self.head(features), inputs.shape[2:], mode="bilinear"), [features]
