"""What the console shows of mmengine's log. The log file keeps all of it."""

import logging
import re

from mmengine.logging import MMLogger

from ..urls import without_secrets

_HIDDEN_STARTS = (
    *("Config:", "\n-----", "Hooks will be", "paramwise_options", "Distributed train"),
    *("Exp name:", "Checkpoints will be saved", "Saving checkpoint at", "Evaluating "),
    "pycocotools:",
)
_HIDDEN_PARTS = (
    *("is skipped since", "will be deprecated in future", "mAP_copypaste"),
    "Scaling the original LR by 1.0.",
)
_STEP = re.compile(
    r"(?:Epoch|Iter)\((train|val|test)\)\s*(?:\[\s*(\d+)\])?\[\s*(\d+/\d+)\](.*)", re.S
)
_LOSS_PART = re.compile(r"(?<= )loss_\w+: \S+")
_DETAILS = re.compile(r"(mAP_(50|75|s|m|l)|_precision|time|memory)$")


def step_line(place: str, loss: float, rate: float, seconds: float, left: str) -> str:
    return f"{place}  loss {loss:.4f}  lr {rate:.1e}  {seconds:.2f} s/step  {left} left"


def _shortened(message: str) -> str:
    if not (match := _STEP.match(message)):
        return message
    loop, epoch, step, rest = match.groups()
    values = dict(re.findall(r"(\S+): (\S+)", rest))
    start = f"epoch {epoch}, " if epoch else ""
    if loop != "train":
        if "eta" in values:
            return f"{start}{loop} {step}  {values['eta']} left"
        scores = (f"{key} {value}" for key, value in values.items() if not _DETAILS.search(key))
        return "  ".join([f"{start}{loop}", *scores])
    rate = values.get("base_lr") or values.get("lr")
    if not (rate and {"loss", "time", "eta"} <= values.keys()):
        return message
    loss, seconds = float(values["loss"]), float(values["time"])
    return step_line(f"{start}step {step}", loss, float(rate), seconds, values["eta"])


class _Formatter(logging.Formatter):
    _detailed_epoch: str | None = None

    def _loss_parts(self, message: str) -> str:
        """Return the loss's terms once per epoch: enough to see a head that learns nothing."""
        match = _STEP.match(message)
        if not match or match[1] != "train" or (epoch := match[2] or "") == self._detailed_epoch:
            return ""
        self._detailed_epoch, parts = epoch, _LOSS_PART.findall(match[4])
        return "  ".join(["\n", *parts]) if parts else ""

    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.title()}: "
        message = super().format(record)
        short = _shortened(message)
        return level + (message if short == message else short + self._loss_parts(message))


def _is_shown(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    return not (message.startswith(_HIDDEN_STARTS) or any(p in message for p in _HIDDEN_PARTS))


def hide_secrets(record: logging.LogRecord) -> bool:
    """Filter a log: keep each record, without the credentials in its URLs."""
    record.msg, record.args = without_secrets(record.getMessage()), ()
    return True


def shorten_console(logger: logging.Logger | None = None) -> None:
    for handler in (logger or MMLogger.get_current_instance()).handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(_is_shown)
            handler.setFormatter(_Formatter())
