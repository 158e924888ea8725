"""The frozen DINOv2-small image network (Oquab et al. 2023), with weights from the Hugging Face hub."""

from functools import cache
from pathlib import Path

import torch
from huggingface_hub import constants, hf_hub_download, logging, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.errors import ModelUnavailableError

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
PATCH_PX = 14
WIDTH = 384
_HEADS = 6
_DEPTH = 12
_RGB_MEAN = (0.485, 0.456, 0.406)
_RGB_STD = (0.229, 0.224, 0.225)


def fetch_weights() -> Path:
    """The weights in the hub's local cache. Only their absence leads to the network."""
    cached = try_to_load_from_cache(REPOSITORY, "model.safetensors", revision=REVISION)
    if isinstance(cached, str):
        return Path(cached)
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # or the hub reports each of its retries
    try:
        return Path(hf_hub_download(REPOSITORY, "model.safetensors", revision=REVISION))
    except Exception as error:  # the hub's client raises types of whichever HTTP library it is built on
        raise ModelUnavailableError(
            f"The image model {REPOSITORY} (88 MB) is not on this machine, and downloading it failed "
            f"({type(error).__name__}). Start once with a network, or run `hf download {REPOSITORY} "
            f"model.safetensors --revision {REVISION}` on another machine and copy the folder "
            f"models--{REPOSITORY.replace('/', '--')} from its ~/.cache/huggingface/hub into {constants.HF_HUB_CACHE}."
        ) from None
    finally:
        logging.set_verbosity(verbosity)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
    return layer


def _norm(weights: dict[str, Tensor], name: str) -> nn.LayerNorm:
    layer = nn.LayerNorm(WIDTH, eps=1e-6)
    layer.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")})
    return layer


class _Block(nn.Module):
    """A transformer block, with its three attention maps joined and its layer scales folded into the weights."""

    def __init__(self, weights: dict[str, Tensor], prefix: str) -> None:
        super().__init__()

        def linear(*names: str, scale: str | None = None) -> nn.Linear:
            weight, bias = (torch.cat([weights[f"{prefix}.{n}.{part}"] for n in names]) for part in ("weight", "bias"))
            factor = weights[f"{prefix}.{scale}.lambda1"] if scale else torch.ones(1)
            return _linear(weight * factor[:, None], bias * factor)

        self.norm1, self.norm2 = _norm(weights, f"{prefix}.norm1"), _norm(weights, f"{prefix}.norm2")
        self.qkv = linear(*(f"attention.attention.{name}" for name in ("query", "key", "value")))
        self.mix = linear("attention.output.dense", scale="layer_scale1")
        self.widen = linear("mlp.fc1")
        self.narrow = linear("mlp.fc2", scale="layer_scale2")

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = (
            part.reshape(1, -1, _HEADS, WIDTH // _HEADS).transpose(1, 2)
            for part in self.qkv(self.norm1(tokens)).split(WIDTH, -1)
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.mix(attended.transpose(1, 2).reshape(1, -1, WIDTH))
        return tokens + self.narrow(functional.gelu(self.widen(self.norm2(tokens))))


class Dinov2(nn.Module):
    """Takes patches and their positions rather than an image, so that one exported graph serves every image size."""

    def __init__(self) -> None:
        super().__init__()
        weights = load_file(fetch_weights())
        projection = "embeddings.patch_embeddings.projection"
        self.embed = _linear(weights[f"{projection}.weight"].flatten(1), weights[f"{projection}.bias"])
        self.summary = nn.Parameter(weights["embeddings.cls_token"] + weights["embeddings.position_embeddings"][:, :1])
        self.blocks = nn.Sequential(*(_Block(weights, f"encoder.layer.{i}") for i in range(_DEPTH)))
        self.norm = _norm(weights, "layernorm")
        self.requires_grad_(False).eval()

    def forward(self, patches: Tensor, positions: Tensor) -> Tensor:
        """Features [1, T, 384] for the output of `extract_patches` and `get_position_embeddings`."""
        tokens = torch.cat([self.summary, self.embed(patches) + positions], 1)
        return self.norm(self.blocks(tokens))[:, 1:]


def extract_patches(image: Tensor, rows: int, columns: int) -> Tensor:
    """Resize a uint8 image [H, W, 3] and cut it into normalised patches [1, rows * columns, 588]."""
    planes = image.permute(2, 0, 1)[None]
    planes = planes if planes.is_cpu else planes.float()  # resizing uint8 is faster, and exists on the CPU alone
    planes = functional.interpolate(planes, (rows * PATCH_PX, columns * PATCH_PX), mode="bilinear", antialias=True)
    patches = planes.reshape(3, rows, PATCH_PX, columns, PATCH_PX).permute(1, 3, 0, 2, 4).reshape(-1, 3, PATCH_PX**2)
    mean, deviation = _color_statistics(image.device)
    return ((patches - mean) / deviation).flatten(1)[None]


@cache
def _color_statistics(device: torch.device) -> Tensor:
    """The mean and deviation [2, 3, 1] of each colour. They stay on the device: a CUDA graph cannot upload them."""
    return (255 * torch.tensor([_RGB_MEAN, _RGB_STD]))[..., None].to(device)


@cache  # never evicted, since a captured CUDA graph goes on reading the tensor
def get_position_embeddings(rows: int, columns: int, device: torch.device) -> Tensor:
    """The learned position codes, resampled to [1, rows * columns, 384]."""
    codes = load_file(fetch_weights())["embeddings.position_embeddings"][0, 1:]
    side = round(len(codes) ** 0.5)
    grid = functional.interpolate(codes.T.reshape(1, WIDTH, side, side), (rows, columns), mode="bicubic")
    return grid.flatten(2).transpose(1, 2).contiguous().to(device)
