"""The ACNet authors' classifiers as TensorFlow defines them: NHWC arrays, one tap at a time."""

import numpy as np

BLOCKS = (3, 4, 6, 3)


def _windows(x, size, stride, fill):
    """Yield each tap's row, column and pixels, under the SAME rule of TensorFlow's manual."""
    outputs = [-(-side // stride) for side in x.shape[1:3]]
    pairs = zip(outputs, x.shape[1:3], strict=True)
    totals = [max((count - 1) * stride + size - side, 0) for count, side in pairs]
    margins = [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)]
    x = np.pad(x, margins, constant_values=fill)
    for row, column in np.ndindex(size, size):
        yield row, column, x[:, row::stride, column::stride][:, : outputs[0], : outputs[1]]


class AuthorsNetwork:
    """Runs the network. An array that ``arrays`` lacks is drawn at random when it is first used."""

    def __init__(self, form, width=4, classes=1000):
        self.form, self.width, self.classes = form, width, classes
        self.arrays, self.random = {}, np.random.default_rng(0)

    def array(self, name, shape, low, high):
        if name not in self.arrays:
            self.arrays[name] = self.random.uniform(low, high, shape).astype(np.float32)
        assert self.arrays[name].shape == shape
        return self.arrays[name].astype(np.float64)

    def conv(self, name, x, outputs, size=1, stride=1):
        bound = 2.5 / size / x.shape[3] ** 0.5
        kernel = self.array(f"{name}/W", (size, size, x.shape[3], outputs), -bound, bound)
        return sum(pixels @ kernel[r, c] for r, c, pixels in _windows(x, size, stride, 0))

    def dense(self, name, x, outputs):
        bound = 2.5 / x.shape[1] ** 0.5
        weight = self.array(f"{name}/W", (x.shape[1], outputs), -bound, bound)
        return x @ weight + self.array(f"{name}/b", (outputs,), -0.3, 0.3)

    def norm(self, name, x):
        # Some variances are as small as the epsilon, as those of channels that died in training.
        small = np.where(np.arange(x.shape[3]) % 4, 1, 1e-4)
        ranges = {
            "gamma": (0.4 * small**0.5, 0.9 * small**0.5),
            "beta": (-0.1, 0.4),
            "mean/EMA": (-0.3, 0.3),
            "variance/EMA": (0.5 * small, 1.5 * small),
        }
        gamma, beta, mean, variance = (
            self.array(f"{name}/bn/{key}", x.shape[3:], *ranges[key]) for key in ranges
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * gamma + beta

    def far(self, first, second, x):
        hidden = self.dense(first, x.mean((1, 2)), x.shape[3]).clip(0)
        return self.dense(second, hidden, x.shape[3])[:, None, None]

    def position(self, block, x, stride):
        name, width = f"{block}/conv2", x.shape[3]
        local = self.conv(f"{name}/z3", x, width, 3, stride)
        own = self.conv(f"{name}/z1", x, width, 1, stride)
        far = self.far(f"{name}/fc1", f"{name}/fc3", x)
        degrees = np.exp(self.array(f"{name}/PPP", (3, 1, *local.shape[1:3]), -1, 1))[..., None]
        mixed = (degrees[0] * local + degrees[1] * own + degrees[2] * far) / degrees.sum(0)
        return self.norm(f"{name}/sum", mixed)

    def pixel(self, block, x, stride):
        local = self.conv(f"{block}/conv2", x, x.shape[3], 3, stride)
        far = np.broadcast_to(self.far(f"{block}/fc1", f"{block}/fc2", x), local.shape)
        hidden = self.conv(f"{block}/conv_c1", np.concatenate([local, far], 3), x.shape[3]).clip(0)
        gate = 1 / (1 + np.exp(-self.conv(f"{block}/conv_c2", hidden, x.shape[3])))
        return self.norm(f"{block}/conv2", local + gate * far)

    def normed(self, name, x, *shape):
        return self.norm(name, self.conv(name, x, *shape))

    def __call__(self, bgr):
        """Return the four stages' maps as NCHW, and the logits, for NHWC pixels from 0 to 255."""
        x = (bgr / 255 - [0.406, 0.456, 0.485]) / [0.225, 0.224, 0.229]
        x = self.normed("conv0", x, self.width, 7, 2).clip(0)
        x, maps = np.max([pixels for _, _, pixels in _windows(x, 3, 2, -np.inf)], 0), []
        for group, count in enumerate(BLOCKS):
            width = self.width * 2**group
            for index in range(count):
                block, stride = f"group{group}/block{index}", 2 if group and not index else 1
                y = self.normed(f"{block}/conv1", x, width).clip(0)
                y = getattr(self, self.form)(block, y, stride).clip(0)
                y = self.normed(f"{block}/conv3", y, 4 * width)
                if not index:
                    x = self.normed(f"{block}/convshortcut", x, 4 * width, 1, stride)
                x = (x + y).clip(0)
            maps.append(x.transpose(0, 3, 1, 2))
        return maps, self.dense("linear", x.mean((1, 2)), self.classes)

    def save(self, path):
        """Write what ``dump-model-params.py`` does, and some of a trainer's other variables."""
        others = {"global_step:0": np.array(7), "conv0/W/Momentum:0": np.zeros(3)}
        np.savez(path, **{f"{name}:0": value for name, value in self.arrays.items()}, **others)
        return path
