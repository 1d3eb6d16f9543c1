"""The TMS paper's network."""

from torch import Tensor, nn
from torch.nn import functional


class DeepLab(nn.Module):
    """torchvision's DeepLabV3-ResNet-101 with a new last layer. `pretrained` downloads its COCO weights."""

    def __init__(self, outputs: int, pretrained: bool) -> None:
        from torchvision.models import segmentation

        super().__init__()
        weights = segmentation.DeepLabV3_ResNet101_Weights.COCO_WITH_VOC_LABELS_V1 if pretrained else None
        model = segmentation.deeplabv3_resnet101(weights=weights, weights_backbone=None, progress=False)
        self.encoder = model.backbone
        self.pyramid = nn.Sequential(*list(model.classifier)[:-1])
        self.head = nn.Conv2d(model.classifier[-1].in_channels, outputs, 1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        features = self.pyramid(self.encoder(inputs)["out"])
        return functional.interpolate(self.head(features), inputs.shape[2:], mode="bilinear"), [features]
