"""Between images and the bytes of JPEGs and PNGs. Each decoder reads either format."""

from typing import Any

from shardloop.exports import export
from shardloop.tf.framework import Tensor, as_dtype, convert_to_tensor, dtypes, name_scope, op
from shardloop.tf.image.colors import convert_image_dtype


@export("io.decode_jpeg", "image.decode_jpeg")
def decode_jpeg(
    contents: Any,
    channels: int | None = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    return op(
        "DecodeJpeg",
        contents,
        channels=channels,
        ratio=ratio,
        fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=acceptable_fraction,
        dct_method=dct_method,
        name=name,
    )


@export("io.decode_and_crop_jpeg", "image.decode_and_crop_jpeg")
def decode_and_crop_jpeg(
    contents: Any,
    crop_window: Any,
    channels: int | None = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """`crop_window` is the top, left, height and width. Little else is decoded."""
    return op(
        "DecodeAndCropJpeg",
        contents,
        crop_window,
        channels=channels,
        ratio=ratio,
        fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=acceptable_fraction,
        dct_method=dct_method,
        name=name,
    )


@export("io.decode_png", "image.decode_png")
def decode_png(
    contents: Any, channels: int | None = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    return op("DecodePng", contents, channels=channels, dtype=dtype, name=name)


@export("io.decode_image", "image.decode_image")
def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """As in TensorFlow, the graph knows the result's rank only without `expand_animations`."""
    direct = as_dtype(dtype) in (dtypes.uint8, dtypes.uint16, dtypes.float32)
    with name_scope(name, "decode_image", [contents]):
        image = op(
            "DecodeImage",
            contents,
            channels=channels,
            dtype=dtype if direct else dtypes.uint16,
            expand_animations=expand_animations,
        )
        return image if direct else convert_image_dtype(image, dtype)


@export("io.extract_jpeg_shape", "image.extract_jpeg_shape")
def extract_jpeg_shape(
    contents: Any, output_type: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    return op("ExtractJpegShape", contents, output_type=output_type, name=name)


@export("io.is_jpeg", "image.is_jpeg")
def is_jpeg(contents: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "is_jpeg", [contents]) as scope:
        return op("Equal", op("Substr", contents, 0, 3), b"\xff\xd8\xff", name=scope)


@export("io.encode_jpeg", "image.encode_jpeg")
def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
    name: str | None = None,
) -> Tensor:
    return op(
        "EncodeJpeg",
        convert_to_tensor(image, name="image", preferred_dtype=dtypes.uint8),
        format=format,
        quality=quality,
        progressive=progressive,
        optimize_size=optimize_size,
        chroma_downsampling=chroma_downsampling,
        density_unit=density_unit,
        x_density=x_density,
        y_density=y_density,
        xmp_metadata=xmp_metadata,
        name=name,
    )


@export("io.encode_png", "image.encode_png")
def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Tensor:
    """A PNG of each uint8 or uint16 [height, width, channels] in `image`."""
    return op("EncodePng", image, compression=compression, name=name)
