"""A picture file as a net's input."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from caffe_bridge.core.ports import Port
from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.support import limits
from caffe_bridge.support.errors import BridgeError, log, quoted

# Pillow can read others, but some of those readers start outside programs.
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"]


def open_upright(path: Path) -> tuple[Image.Image, list[str]]:
    """The picture as a person sees it, in 8-bit RGBA, and what was done to get there."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path, formats=_FORMATS) as stored:
                if stored.width * stored.height > limits.PICTURE_PIXELS:
                    raise Image.DecompressionBombError
                done = ["turned upright by its EXIF tag"] if stored.getexif().get(0x0112, 1) != 1 else []
                picture = ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError as error:
        raise BridgeError(
            f"{path}: has more pixels than the limit of {limits.PICTURE_PIXELS:,}; make it smaller"
        ) from error
    except UnidentifiedImageError as error:
        raise BridgeError(f"{path}: is not an .npz, an .npy or a picture ({', '.join(_FORMATS)})") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise BridgeError(f"{path}: is a truncated or damaged picture ({error})") from error
    if picture.mode == "F":
        raise BridgeError(f"{path}: holds floating-point pixels of unknown range; save them as an .npy")
    if picture.mode.startswith("I"):
        picture = Image.fromarray(np.rint(np.asarray(picture).clip(0, 65535) / 257).astype(np.uint8))
        done.append("scaled from 16 bits")
    return picture.convert("RGBA"), done


def read(path: Path, port: Port) -> tuple[Array, float]:
    """The input, and the factor by which the picture's height was resized. What was done is logged."""
    channels = port.picture_channels
    if channels is None:
        raise BridgeError(
            f"{path}: the input {quoted(port.name)} is {show(port.shape)}, which is no picture; give an .npy or .npz"
        )
    picture, done = open_upright(path)
    if channels < 4:
        if np.asarray(picture.getchannel("A")).min() < 255:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
            done.append("laid on white")
        picture = picture.convert("L" if channels == 1 else "RGB")

    original = picture.height, picture.width
    height, width = (
        port.example[axis] if isinstance(port.shape[axis], int) else own
        for axis, own in zip(port.spatial_axes, original)
    )
    if (height, width) == original:
        done.append(f"kept at {height}x{width}")
    else:
        picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        done.append(f"resized from {show(original)} to {height}x{width} (height x width; bilinear, no crop)")
    pixels = np.asarray(picture).reshape(height, width, channels)
    if channels > 1 and port.channel_order == "bgr":
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    done.append("grey" if channels == 1 else port.channel_order.upper() + "A" * (channels == 4))
    done.append("0 to 255" if port.takes_pixels else "0 to 255 with no mean subtracted")
    copies = port.example[0] if isinstance(port.shape[0], int) else 1
    if copies > 1:
        done.append(f"repeated to fill a batch of {copies}")
    log.info("%s", f"{path} as {quoted(port.name)}: {', '.join(done)}")
    sample = pixels if port.layout == "nhwc" else pixels.transpose(2, 0, 1)
    return np.repeat(sample[None], copies, axis=0).astype(port.dtype), height / original[0]
