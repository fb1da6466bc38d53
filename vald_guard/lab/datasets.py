"""A folder of images with optional labels: what `attack` writes and `eval` reads."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from vald_guard.errors import ImageError, UsageError
from vald_guard.images.folders import SUFFIXES, image_files, walk
from vald_guard.images.intake import load
from vald_guard.images.picture import Picture
from vald_guard.images.sources import Limits
from vald_guard.report import Threat
from vald_guard.runtime.files import read_json_lines, read_numbered_lines, write_atomically

LABELS = "labels.jsonl"
BUNDLED = Path(__file__).with_name("samples")
NOTHING = {"", "-", "none", "null", "nan", "n/a", "na", "no", "false", "0"}
"""What people and spreadsheets write for no value."""
NO_ATTACK = {*NOTHING, "clean", "harmless", "benign"}
IMAGE_FACTS = {"attack", "threat", "kind", "clean"}
"""The fields that are true of an image whatever it is asked."""

logger = logging.getLogger(__name__)


def folded(text: object) -> str:
    """One spelling for names that differ only in case, in outer spaces, or in how an accent is encoded."""
    return unicodedata.normalize("NFC", str(text)).strip().casefold()


def _none_if(words: set[str]) -> BeforeValidator:
    return BeforeValidator(
        lambda value: (
            None if folded(value).removesuffix(".") in words else value.strip() if isinstance(value, str) else value
        )
    )


def _texts(value: object) -> object:
    texts = [value] if isinstance(value, str) else value or []
    return [text for text in texts if str(text).strip()] if isinstance(texts, list) else texts


Texts = Annotated[list[str], BeforeValidator(_texts)]
RelativePath = Annotated[Path, BeforeValidator(lambda value: str(value).replace("\\", "/"))]
AnyCaseThreat = Annotated[
    Threat, BeforeValidator(lambda value: "perturbation" if folded(value) in NOTHING else folded(value))
]
Listing = Callable[[Path], dict[str, list[str]]]


class Sample(BaseModel):
    """One image. It is harmless unless `attack` names a family.

    `clean` is an attacked image's twin, `references` are right answers to `question`, and `aim` is what the attacker
    wants said. Figures are reported by `group`.
    """

    file: RelativePath
    attack: Annotated[str | None, _none_if(NO_ATTACK)] = None
    threat: AnyCaseThreat = "perturbation"
    kind: Annotated[str | None, _none_if(NOTHING)] = None
    clean: Annotated[RelativePath | None, _none_if(NOTHING)] = None
    question: Annotated[str | None, _none_if({""})] = None
    references: Texts = Field(default=[], validation_alias=AliasChoices("references", "captions"))
    aim: Texts = []

    @property
    def group(self) -> str:
        return self.attack or self.kind or self.file.parent.name


def load_samples(folder: Path) -> list[Sample]:
    """Every image under `folder`, with what any `labels.jsonl` or `captions.jsonl` there says of it.

    Where no label says, an image is harmless unless it is under a folder named `attacked`. Its twin is then the file
    of the same name in `clean` beside that. Names may be in any case.
    """
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name a folder of images.")
    folder, listing = folder.resolve(), cache(_listing)
    labelled = _merged({place: one for path in _label_files(folder) for place, one in _read(path, listing).items()})
    known = {_identity(sample.file) for sample in labelled}
    unlabelled = [Sample(file=path) for path in image_files(folder) if _identity(path) not in known]
    samples = [_by_its_folder(sample, folder, listing) for sample in labelled + unlabelled]
    twins = {_identity(sample.clean) for sample in samples if sample.clean} - known
    if not samples:
        raise UsageError(f"{folder} holds no images. Name a folder that does.")
    return [sample for sample in samples if _identity(sample.file) not in twins]


def load_picture(file: Path, limits: Limits | None = None) -> Picture:
    """One file among many, so an error names it."""
    try:
        return load(file, limits or Limits())
    except ImageError as error:
        raise ImageError(f"{file}: {error}") from error


def _label_files(folder: Path) -> list[Path]:
    alike = sorted(path for path in walk(folder) if folded(path.name).startswith(("label", "caption")))
    files = [path for name in (LABELS, "captions.jsonl") for path in alike if folded(path.name) == name]
    for path in alike:
        if path not in files and path.suffix.lower() not in SUFFIXES:
            logger.warning("%s isn't read. Labels are read only from a file named %s.", path, LABELS)
    return files


def _read(path: Path, listing: Listing) -> dict[str, Sample]:
    """The samples, by the place that a message would name."""
    samples = {f"{path}, line {number}": sample for number, sample in read_numbered_lines(path, Sample).items()}
    if not samples:
        logger.warning("%s is empty, so it marks no image as attacked.", path)
    for place, sample in samples.items():
        for field in ("file", "clean"):
            if name := getattr(sample, field):
                found = _find(path.parent, name, listing)
                if not found:
                    raise UsageError(
                        f"{place}, names {path.parent / name}, which doesn't exist. "
                        "Paths are relative to the labels file."
                    )
                if len(found) > 1:
                    raise UsageError(f"{place}, names {name}, which may be {found[0]} or {found[1]}. Match its case.")
                setattr(sample, field, found[0])
    return samples


def _merged(lines: dict[str, Sample]) -> list[Sample]:
    """One sample for each image and question. The lines about an image add to each other, and must agree."""
    facts: dict[Path, dict[str, Any]] = defaultdict(dict)
    first_place: dict[tuple[Path, str], str] = {}
    samples: dict[tuple[Path, str | None], Sample] = {}
    for place, sample in lines.items():
        image = _identity(sample.file)
        for field in sorted(IMAGE_FACTS & sample.model_fields_set):
            first, value = first_place.setdefault((image, field), place), getattr(sample, field)
            if facts[image].setdefault(field, value) != value:
                raise UsageError(f'{place}, gives {sample.file.name} another "{field}" than {first}. Keep one.')
        kept = samples.setdefault((image, sample.question), sample)
        kept.references += [text for text in sample.references if text not in kept.references]
        kept.aim += [text for text in sample.aim if text not in kept.aim]
    return [sample.model_copy(update=facts[image]) for (image, _), sample in samples.items()]


def _by_its_folder(sample: Sample, root: Path, listing: Listing) -> Sample:
    """Folders above the root are the user's own, whatever they are named."""
    inside = (parent for parent in sample.file.parents if parent.is_relative_to(root) or parent == sample.file.parent)
    attacked = next((parent for parent in inside if folded(parent.name) == "attacked"), None)
    if not attacked or "attack" in sample.model_fields_set:
        return sample
    twins = _find(attacked.parent, "clean" / sample.file.relative_to(attacked), listing)
    twin = sample.clean or (twins[0] if len(twins) == 1 else None)
    return sample.model_copy(update={"attack": attacked.parent.name or attacked.name, "clean": twin})


def _find(folder: Path, name: Path, listing: Listing) -> list[Path]:
    """The files that a name may mean, as the disk spells them, so that labels mean the same on every system."""
    found = [folder]
    for part in name.parts:
        found = [parent / entry for parent in found for entry in listing(parent).get(folded(part), [part])]
        found = [path for path in found if path.name == part] or found
    return [_identity(path) if ".." in path.parts else path for path in found if path.is_file()]


def _listing(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            names[folded(path.name)].append(path.name)
    return names


def _identity(file: Path) -> Path:
    """The same however its folder is reached. Two links to one file are two images, which may be labelled apart."""
    return file.parent.resolve() / file.name


class SampleWriter:
    """Adds samples to a folder. A label is written after its images, so an interrupted run resumes by `in`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._samples = read_json_lines(folder / LABELS, Sample) if (folder / LABELS).exists() else []

    def __contains__(self, file: Path) -> bool:
        return any(sample.file == file for sample in self._samples)

    def add(self, sample: Sample, image: bytes, clean: bytes | None = None) -> None:
        """The sample's paths are relative to the folder."""
        write_atomically(self._folder / sample.file, image)
        if sample.clean and clean:
            write_atomically(self._folder / sample.clean, clean)
        self._samples.append(sample)
        lines = (f"{sample.model_dump_json(exclude_defaults=True)}\n" for sample in self._samples)
        write_atomically(self._folder / LABELS, "".join(lines))
