"""What the architectures from torchvision have in common."""

from typing import Any

from torch import nn
from torch.hub import get_dir

from uqbench import InputError, Model, Shape


class TorchvisionModel(Model):
    """An ImageNet architecture with a new head. Its state dict has torchvision's keys."""

    channels_last = True

    pretrained: bool = False
    """Start from torchvision's ImageNet weights."""

    def usual_preprocessing(self, shape: Shape) -> dict[str, Any]:
        imagenet = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
        return {"size": shape.within(32, 224), "channels": 3, **imagenet}

    def architecture(self, outputs: int, **options: Any) -> nn.Module:
        """Build the torchvision model of this plugin's name."""
        from torchvision.models import get_model, get_model_weights

        module: nn.Module = get_model(self.name, num_classes=outputs, **options)
        if self.pretrained:
            source = get_model_weights(self.name).DEFAULT
            try:
                weights = source.get_state_dict(progress=False, weights_only=True)
            except OSError as error:
                raise InputError(
                    f"the ImageNet weights of {self.name} were not downloaded ({error}). Put "
                    f"{source.url} into {get_dir()}/checkpoints, or use a timm:NAME model"
                ) from error
            fresh = module.state_dict()
            module.load_state_dict(
                {k: v if k.startswith("fc.") else weights.get(k, v) for k, v in fresh.items()}
            )
        return module
