"""Decide which people are trained on and which are scored. Nobody is on both sides."""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os.path import isfile

from PIL import Image

from ...config.plan import Plan
from ...data.images import read_image
from ...data.overlap import digest, trained_on
from ...data.split import Marks, position, share_above, split_for, stable_hash
from ...errors import InputError
from ...messages import say
from .crops import Crop, Splits

# With fewer people on a side, every match is right and no triplet has a negative.
_FEWEST = 2


def refuse_copies(trained: Sequence[Crop], scored: Sequence[Crop]) -> None:
    sides = [[c.name for c in crops if isfile(c.name)] for crops in (scored, trained)]
    if copies := trained_on(*sides):
        test, train = (next(n for n in side if digest(n) == copies[0]) for side in sides)
        raise InputError(
            f"{train} is trained on, and {test}, which is scored, is the same image. Keep each "
            "person on one side."
        )


def numbered_apart(splits: Splits) -> Splits:
    """Renumber the test identities, if they and the training identities each count from 0."""
    scored = splits.query + splits.gallery
    sides = [{crop.identity for crop in crops} for crops in (splits.train, scored)]
    if not all(side and side == set(range(len(side))) for side in sides):
        return splits
    refuse_copies(splits.train, scored)
    say("Note: train and test each number their identities from 0, so they are other people.")
    query, gallery = (
        [crop._replace(identity=crop.identity + len(sides[0])) for crop in crops]
        for crops in (splits.query, splits.gallery)
    )
    return replace(splits, query=query, gallery=gallery)


def _scoring(splits: Splits, held: Collection[int]) -> Splits:
    """Take these identities out of training. Each of their images is a query for the others."""
    scored = [crop for crop in splits.train if crop.identity in held]
    train = [crop for crop in splits.train if crop.identity not in held]
    return replace(splits, train=train, query=scored, gallery=scored)


def hold_out(splits: Splits, count: int) -> Splits:
    """Score on ``count`` training identities, always the same, in place of the test identities."""
    identities = sorted({crop.identity for crop in splits.train})
    if not 0 < count < len(identities):
        raise InputError(f"data.held_out={count}, and train has {len(identities)} identities.")
    held = _scoring(splits, set(random.Random(0).sample(identities, count)))
    if splits.query == splits.gallery or not splits.has_cameras:
        return held
    query = {(crop.identity, crop.camera): crop for crop in held.query}
    gallery = [crop for crop in held.gallery if query[crop.identity, crop.camera] != crop]
    return replace(held, query=list(query.values()), gallery=gallery)


def _keys(splits: Splits) -> dict[int, str]:
    """Return the name that places each identity. ``position`` would take a dot for a suffix's."""
    return {c.identity: splits.person(c.identity).replace(".", "_") for c in splits.train}


def at_share(splits: Splits, share: float) -> Splits:
    """Split data that has no split. Adding people or photos moves nobody to the other side."""
    return _scoring(splits, {n for n, key in _keys(splits).items() if position(key) < share})


def _by_content(splits: Splits, keys: Mapping[int, str]) -> Marks:
    """Know people by their photos. Other data has the same names, and a name can be guessed."""
    photos = defaultdict(list)
    for crop in splits.train:
        photos[keys[crop.identity]].append(crop.name)
    return lambda key: (stable_hash(digest(photo)) for photo in photos[key])


def settle_split(splits: Splits, plan: Plan) -> Splits:
    """Split data that has no split, and set ``plan.split``. A test of new data scores all of it."""
    keys, training, views = _keys(splits), plan.job.training, defaultdict(set)
    marks = _by_content(splits, keys)
    if not (split := split_for(keys.values(), plan.job.split, plan.trained_split, training, marks)):
        return at_share(splits, 1)
    for crop in splits.train:
        views[crop.identity].add(crop.camera)
    places = sorted(position(keys[n]) for n, cameras in views.items() if len(cameras) > 1)
    share = split.share
    if training and len(places) >= _FEWEST:
        share = max(share, share_above(places[_FEWEST - 1]))
    held = sum(place < share for place in places)
    if held < _FEWEST or (training and len(places) - held < _FEWEST):
        raise InputError(
            f"{splits.source} has {len(places)} identities with two or more "
            f"{'cameras' if splits.has_cameras else 'photos'}, and --split {share:g} holds out "
            f"{held}. Each side needs {_FEWEST}. Add people, or choose another share."
        )
    say(f"The data has no split, so a share of {share:g} of its people is held out (--split).")
    plan.split = replace(split, share=share)
    return at_share(splits, share)


@dataclass(frozen=True)
class _Readers:
    """A reader of the images of several data sets, of which some are not in files of their own."""

    by_name: Mapping[str, Callable[[str], Image.Image]]

    def __call__(self, name: str) -> Image.Image:
        return self.by_name.get(name, read_image)(name)


def trained_with(splits: Splits, others: Sequence[Splits]) -> Splits:
    """Add the training images of other data sets. A name holds across sets, a number does not."""
    added, people = [], dict(splits.people)
    for index, other in enumerate(others):
        people |= other.people
        for crop in other.train:
            own = stable_hash(f"{index}/{crop.identity}")
            added.append(crop if crop.identity in other.people else crop._replace(identity=own))
    refuse_copies(added, splits.query + splits.gallery)
    packed = (each for each in (splits, *others) if each.read is not read_image)
    readers = {c.name: each.read for each in packed for c in each.train + each.query + each.gallery}
    read = _Readers(readers) if readers else read_image
    return replace(splits, train=splits.train + added, people=people, read=read)
