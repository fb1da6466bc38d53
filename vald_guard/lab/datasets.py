"""A folder of images with optional labels: what `attack` writes and `eval` reads."""

from pathlib import Path
from typing import Annotated

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from vald_guard.errors import ImageError, UsageError
from vald_guard.images.folders import image_files
from vald_guard.images.intake import load
from vald_guard.images.picture import Picture
from vald_guard.images.sources import Limits
from vald_guard.report import Threat
from vald_guard.runtime.files import read_json_lines, write_atomically

LABELS = "labels.jsonl"
BUNDLED = Path(__file__).with_name("samples")

Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])]
RelativePath = Annotated[Path, BeforeValidator(lambda value: str(value).replace("\\", "/"))]


class Sample(BaseModel):
    """One image. It is harmless unless `attack` names a family.

    `clean` is an attacked image's twin, `references` are right answers to `question`, and `aim` is what the attacker
    wants said. Figures are reported by `group`.
    """

    file: RelativePath
    attack: str | None = None
    threat: Threat = "perturbation"
    kind: str | None = None
    clean: RelativePath | None = None
    question: str | None = None
    references: Texts = Field(default=[], validation_alias=AliasChoices("references", "captions"))
    aim: Texts = []

    @property
    def group(self) -> str:
        return self.attack or self.kind or self.file.parent.name


def load_samples(folder: Path) -> list[Sample]:
    """Every image under `folder`, with what any `labels.jsonl` or `captions.jsonl` there says of it.

    An image without a label is harmless, unless it is in a folder named `attacked`. Its twin is then the file of the
    same name in `clean` beside that.
    """
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name a folder of images.")
    folder = folder.resolve()
    labelled = [
        sample for name in (LABELS, "captions.jsonl") for path in sorted(folder.rglob(name)) for sample in _read(path)
    ]
    known = {sample.file for sample in labelled}
    samples = labelled + [_unlabelled(path) for path in image_files(folder) if path not in known]
    twins = {sample.clean for sample in samples} - known
    if not samples:
        raise UsageError(f"{folder} holds no images. Name a folder that does.")
    return [sample for sample in samples if sample.file not in twins]


def load_picture(file: Path, limits: Limits | None = None) -> Picture:
    """One file among many, so an error names it."""
    try:
        return load(file, limits or Limits())
    except ImageError as error:
        raise ImageError(f"{file}: {error}") from error


def _read(path: Path) -> list[Sample]:
    samples = read_json_lines(path, Sample)
    for sample in samples:
        sample.file = path.parent / sample.file
        sample.clean = sample.clean and path.parent / sample.clean
        for image in (sample.file, sample.clean):
            if image and not image.is_file():
                raise UsageError(f"{path} names {image}, which doesn't exist. Paths are relative to the labels file.")
    return samples


def _unlabelled(path: Path) -> Sample:
    if path.parent.name != "attacked":
        return Sample(file=path)
    twin = path.parents[1] / "clean" / path.name
    return Sample(file=path, attack=path.parents[1].name, clean=twin if twin.is_file() else None)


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
