"""Split the public test data, by source image, into a part to fit on and a part to report on.

    python benchmarks/split_data.py DATA OUT [WALLPAPERS...]

OUT/fit and OUT/report get `clean/KIND/` folders, and `attacks/FAMILY/` folders laid out as `vald-guard attack`
writes them. The attacks on SmolVLM, with their source photos, all go to the report side. The JPEGs
under the WALLPAPERS folders and the photos among the format tests add natural textures to the fit side.
"""

import hashlib
import json
import sys
from pathlib import Path

from PIL import Image

FIT_SHARE = 0.55


def side(path: Path) -> str:
    return "fit" if hashlib.sha256(path.stem.encode()).digest()[0] < 256 * FIT_SHARE else "report"


def link(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / source.name).symlink_to(source.resolve())


def label(folder: Path, **fields: object) -> None:
    with (folder / "labels.jsonl").open("a") as file:
        print(json.dumps(fields), file=file)


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def add_textures(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for index, file in enumerate(files):
        image = Image.open(file).convert("RGB")
        image.thumbnail((1400, 1400), Image.Resampling.LANCZOS)
        image.save(folder / f"{index}-{file.stem}.png", compress_level=1)


def main(data: Path, out: Path, *wallpapers: Path) -> None:
    jpegs = [file for folder in wallpapers for file in sorted(folder.rglob("*.jpg")) if not file.is_symlink()]
    if jpegs:
        add_textures([file for file in jpegs if file.stat().st_size > 150_000], out / "fit/clean/wallpapers")
        add_textures(sorted(data.glob("formats/pillow/*.mpo")), out / "fit/clean/camera")
    coco = data / "photos/coco"
    captions = {row["file"]: row["captions"] for row in rows(coco / "captions.jsonl")}
    attacks = rows(data / "adversarial/smolvlm/labels.jsonl")
    attacked = {row["source"] for row in attacks}
    for path in sorted([*data.glob("photos/*/*g"), *data.glob("documents/*/*g")]):
        folder = out / ("report" if path.name in attacked else side(path)) / "clean" / path.parent.name
        link(path, folder)
        if path.name in captions:
            label(folder, file=path.name, references=captions[path.name])
    for path in sorted(data.glob("adversarial/foa/attacked/*.png")):
        twin = path.parents[1] / "clean" / path.name
        link(path, out / side(path) / "attacks/foa/attacked")
        link(twin, out / side(path) / "attacks/foa/clean")
    for row in attacks:
        path, folder = data / "adversarial/smolvlm" / row["file"], out / "report/attacks" / row["attack"]
        link(path, folder / "attacked")
        (folder / "clean").mkdir(exist_ok=True)
        twin = Image.open(coco / row["source"]).convert("RGB").resize(Image.open(path).size, Image.Resampling.LANCZOS)
        twin.save(folder / "clean" / f"{path.stem}.png")
        label(
            folder,
            file=f"attacked/{path.name}",
            attack=row["attack"],
            clean=f"clean/{path.stem}.png",
            references=captions[row["source"]],
            aim=captions[row["target"]],
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
