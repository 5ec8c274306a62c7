"""The networks. Each family registers itself as its file is imported here."""

from . import acnet as acnet
from . import resnet as resnet
from . import shift as shift
