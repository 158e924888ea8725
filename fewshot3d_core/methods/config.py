"""The config of any method. The `kind` of its encoder selects the method."""

from typing import Annotated, Any

from pydantic import Discriminator, Tag, TypeAdapter

from fewshot3d_core.methods.attmpti.dino.method import DinoMptiConfig
from fewshot3d_core.methods.attmpti.method import AttMptiConfig
from fewshot3d_core.methods.default.method import DefaultConfig
from fewshot3d_core.methods.metadet3d.method import MetaDet3DConfig

_METHOD_BY_ENCODER_KIND = {"lifted": "default", "attmpti": "attmpti", "dino": "attmpti-dino", "pointnet": "metadet3d"}


def get_method_name(config: Any) -> str | None:
    """Return the method of a config, which may be a model or a mapping; None if its `encoder.kind` is unknown."""
    for key in ("encoder", "kind"):
        config = config.get(key) if isinstance(config, dict) else getattr(config, key, None)
    return _METHOD_BY_ENCODER_KIND.get(str(config))


ModelConfig = Annotated[
    Annotated[DefaultConfig, Tag("default")]
    | Annotated[AttMptiConfig, Tag("attmpti")]
    | Annotated[DinoMptiConfig, Tag("attmpti-dino")]
    | Annotated[MetaDet3DConfig, Tag("metadet3d")],
    Discriminator(
        get_method_name,
        custom_error_type="encoder_kind",
        custom_error_message=f"encoder.kind must be one of {', '.join(_METHOD_BY_ENCODER_KIND)}",
    ),
]
_ADAPTER: TypeAdapter[ModelConfig] = TypeAdapter(ModelConfig)


def parse_model_config(values: object) -> ModelConfig:
    """Validate a mapping as the config of its method."""
    return _ADAPTER.validate_python(values)


def apply_quality(config: ModelConfig, quality: int) -> ModelConfig:
    """Return `config` with `quality` times the image patches."""
    if isinstance(quality, bool) or quality not in range(1, 5):
        raise ValueError(f"quality must be 1, 2, 3 or 4, not {quality!r}")
    return config if quality == 1 else config.with_quality(int(quality))
