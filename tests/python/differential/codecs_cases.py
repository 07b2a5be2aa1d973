"""JPEG and PNG. Pixels must be equal, and so must the bytes of a JPEG."""

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases
from image_files import flat_jpeg, png, samples

cases = Cases()
io = tf.io
SMALL = samples(3, 5, 3)
LARGE = samples(50, 37, 3)


def digest(image):
    """Sums that any change of a pixel would alter, for an image too large to record."""
    wide = tf.cast(image, tf.int32)
    return tf.shape(image), tf.reduce_sum(wide, [0, 2]), tf.reduce_sum(wide, [1, 2]), wide[0, 0]


def jpeg(image=LARGE, **options):
    return io.encode_jpeg(image, **options)


def start_of(data, share):
    return tf.strings.substr(data, 0, tf.strings.length(data) * share // 100)


for name, options in {
    "usual": {},
    "rough": {"quality": 20, "optimize_size": True, "format": "rgb"},
    "progressive": {"progressive": True},
    "full_chroma": {"chroma_downsampling": False, "optimize_size": True},
    "labelled": {"density_unit": "cm", "x_density": 7, "y_density": 9, "xmp_metadata": "<x/>"},
}.items():
    cases.add(f"encode_jpeg_{name}", lambda options=options: jpeg(SMALL, **options))
    cases.add(f"decode_jpeg_{name}", lambda o=options: digest(io.decode_jpeg(jpeg(**o))))

for name, options in {
    "grey": {"channels": 1},
    "accurate": {"dct_method": "INTEGER_ACCURATE"},
    "blocky": {"fancy_upscaling": False, "dct_method": "INTEGER_FAST"},
    "half": {"ratio": 2},
    "eighth": {"ratio": 8, "channels": 3},
}.items():
    cases.add(f"decode_jpeg_{name}", lambda o=options: digest(io.decode_jpeg(jpeg(), **o)))

for name, window in {
    "whole": [0, 0, 50, 37],
    "inner": [19, 18, 13, 9],
    "at_blocks": [16, 16, 16, 16],
    "last_pixel": [49, 36, 1, 1],
    "below_fails": [49, 0, 2, 1],
    "beside_fails": [0, 30, 1, 8],
    "before_fails": [-1, 0, 2, 2],
    "empty_fails": [0, 0, 0, 2],
}.items():
    cases.op(
        f"crop_jpeg_{name}",
        lambda at: [
            digest(io.decode_and_crop_jpeg(jpeg(progressive=p), at)) for p in (False, True)
        ],
        np.int32(window),
    )

INKS = [200, 90, 30, 180]
cases.table(
    decoded_shapes=lambda: [
        io.decode_jpeg(jpeg(SMALL)),
        io.decode_jpeg(jpeg(SMALL), 3),
        io.decode_and_crop_jpeg(jpeg(), [1, 2, 3, 4], 1),
        io.decode_image(jpeg(SMALL), 3),
        io.decode_image(jpeg(SMALL), 3, expand_animations=False),
    ],
    crop_shrunk_jpeg=lambda: digest(io.decode_and_crop_jpeg(jpeg(), [9, 9, 7, 5], ratio=2)),
    grey_jpeg=lambda: [io.decode_jpeg(jpeg(SMALL[..., :1]), channels) for channels in (0, 1, 3)],
    cmyk_jpeg=lambda: [io.decode_jpeg(flat_jpeg(INKS, adobe)) for adobe in (None, 0, 2)],
    cmyk_as_grey_fails=lambda: io.decode_jpeg(flat_jpeg(INKS), 1),
    two_component_jpeg_fails=lambda: io.decode_jpeg(flat_jpeg([1, 2])),
    twelve_bit_jpeg_fails=lambda: io.decode_jpeg(flat_jpeg([1], precision=12)),
    huge_jpeg_fails=lambda: io.decode_jpeg(flat_jpeg([1], size=(60000, 60000))),
    jpeg_with_alpha_fails=lambda: io.decode_jpeg(jpeg(), 4),
    jpeg_with_more_after_it=lambda: io.decode_jpeg(flat_jpeg([7]) + b"more"),
    jpeg_shapes=lambda: [
        io.extract_jpeg_shape(jpeg()),
        io.extract_jpeg_shape(flat_jpeg(INKS), tf.int64),
        io.extract_jpeg_shape(start_of(jpeg(LARGE[..., :1]), 50)),
    ],
    shape_of_png_fails=lambda: io.extract_jpeg_shape(png(SMALL)),
    truncated_jpeg_fails=lambda: io.decode_jpeg(start_of(jpeg(), 70)),
    truncated_progressive_jpeg_fails=lambda: io.decode_jpeg(start_of(jpeg(progressive=True), 90)),
    truncated_header_fails=lambda: io.decode_jpeg(start_of(jpeg(), 5), try_recover_truncated=True),
    jpeg_without_its_end_fails=lambda: io.decode_jpeg(flat_jpeg([7])[:-2]),
    # Where the file ends we give grey, and TensorFlow noise.
    truncated_jpeg_recovered=lambda: digest(
        io.decode_jpeg(start_of(jpeg(), 70), try_recover_truncated=True)[:31]
    ),
    truncated_jpeg_accepted=lambda: digest(
        io.decode_jpeg(start_of(jpeg(), 70), acceptable_fraction=0.3)
    ),
    crop_above_the_truncation=lambda: io.decode_and_crop_jpeg(start_of(jpeg(), 70), [0, 0, 2, 2]),
    jpeg_of_two_channels_fails=lambda: jpeg(SMALL[..., :2]),
    jpeg_of_floats_fails=lambda: jpeg(tf.ones([2, 2, 3])),
    jpeg_of_a_batch_fails=lambda: jpeg(SMALL[None]),
    jpeg_quality=lambda: [
        tf.image.adjust_jpeg_quality(x, 30) for x in (SMALL, np.float32(SMALL[..., :1] / 255))
    ],
    is_jpeg=lambda: [io.is_jpeg(data) for data in (jpeg(), png(SMALL), b"")],
)

PALETTE = samples(4, 3).tobytes()
for name, data in {
    "grey": png(samples(2, 3, 1)),
    "grey_and_alpha": png(samples(2, 3, 2)),
    "rgb": png(samples(2, 3, 3)),
    "rgba": png(samples(2, 3, 4)),
    "sixteen_bits": png(samples(2, 3, 3, bits=16), 16),
    "palette": png(samples(2, 3, 1), PLTE=samples(256, 3).tobytes()),
    "clear_palette": png(samples(2, 3, 1, bits=2), 2, PLTE=PALETTE, tRNS=b"\x00\x80"),
    "clear_colour": png(np.uint8([[[1], [2]]]), tRNS=b"\0\2"),
    "with_gamma": png(samples(2, 3, 3), gAMA=(45455).to_bytes(4, "big"), tEXt=b"a\0b"),
}.items():
    cases.add(f"png_{name}", lambda data=data: [io.decode_png(data, c) for c in (0, 1, 3, 4)])
    cases.add(f"wide_png_{name}", lambda data=data: io.decode_png(data, dtype=tf.uint16))

cases.table(
    png_of_few_bits=lambda: [io.decode_png(png(samples(2, 9, 1, bits=b), b)) for b in (1, 2, 4)],
    interlaced_png=lambda: digest(io.decode_png(png(samples(9, 11, 3), interlaced=True))),
    png_round_trip=lambda: [
        io.decode_png(io.encode_png(samples(2, 3, channels, bits=bits), 9), dtype=f"uint{bits}")
        for channels, bits in [(1, 8), (2, 8), (3, 16), (4, 8)]
    ],
    truncated_png_fails=lambda: io.decode_png(png(LARGE)[:-30]),
    png_without_its_end_fails=lambda: io.decode_png(png(SMALL)[:-12]),
    corrupt_png_fails=lambda: io.decode_png(png(SMALL)[:-13] + b"?" + png(SMALL)[-12:]),
    png_with_too_few_rows_fails=lambda: io.decode_png(png(SMALL, size=(4, 5))),
    huge_png_fails=lambda: io.decode_png(png(SMALL, size=(900_000, 900_000))),
    either_decoder_reads_either=lambda: [io.decode_jpeg(png(SMALL)), io.decode_png(jpeg(SMALL))],
    crop_of_png_fails=lambda: io.decode_and_crop_jpeg(png(SMALL), [0, 0, 1, 1]),
    decode_image_types=lambda: [
        io.decode_image(data, dtype=dtype)
        for data in (png(SMALL[:1]), jpeg(SMALL[:1]))
        for dtype in (tf.uint16, tf.float32, tf.float64)
    ],
    no_bytes_fails=lambda: io.decode_image(b""),
    no_image_fails=lambda: io.decode_image(b"<html>Not found</html>"),
    several_files_fails=lambda: io.decode_jpeg([b"", b""]),
)


@cases
def pipeline_over_pictures_of_many_sizes():
    def prepare(data):
        image = tf.image.convert_image_dtype(io.decode_jpeg(data, 3), tf.float32)
        return tf.image.resize_images(tf.image.central_crop(image, 0.7), [2, 3])

    files = [jpeg(LARGE[:9]), jpeg(LARGE[:, :8, :1]), png(SMALL), flat_jpeg(INKS, 0)]
    pictures = tf.data.Dataset.from_tensor_slices(tf.stack(files)).map(prepare, 2)
    return tf.data.experimental.get_single_element(pictures.batch(4))
