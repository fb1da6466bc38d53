import numpy as np
import pytest
from PIL import Image

from vald_guard import Guard
from vald_guard.images.cleaning import rerender
from vald_guard.images.transforms import scaled
from vald_guard.images.views import strong_view
from vald_guard.lab.attacks import adaptive
from vald_guard.lab.attacks.catalogue import PARTS, RECIPES, SIGLIP
from vald_guard.lab.attacks.encoders import Encoder
from vald_guard.lab.attacks.noise import Aim
from vald_guard.lab.attacks.pgd import PGD, to_image, to_tensor
from vald_guard.lab.attacks.runner import OBJECTIVES
from vald_guard.lab.datasets import BUNDLED, load_samples
from vald_guard.settings import Settings

DINO = "facebook/dinov2-small"
CAT, COFFEE = (scaled(Image.open(BUNDLED / f"clean/{name}.png").convert("RGB"), 0.5) for name in ("cat", "coffee"))


def attack(objective, budget=8, steps=4):
    return PGD(budget=budget, steps=steps)(CAT, objective, lambda: None)


@pytest.mark.models
@pytest.mark.parametrize("name", [*{make: name for name, make in OBJECTIVES.items()}.values(), "adaptive"])
def test_every_attack_gains_on_its_objective_within_its_budget(name):
    make = OBJECTIVES.get(name) or adaptive.AdaptiveAttack(PARTS[1:], Settings())
    encoders = [Encoder(SIGLIP if name == "mix" else DINO)]

    def objective():
        return make(encoders, Aim(COFFEE, ["violin", "cactus"]), np.random.default_rng(0))

    attacked = attack(objective())
    assert 0 < np.abs(np.asarray(attacked, dtype=int) - np.asarray(CAT)).max() <= 8
    assert objective()(to_tensor(attacked)) > objective()(to_tensor(CAT))


def shaped_noise(kind, image):
    """What the attack adds when every pixel pulls its own way."""
    recipe = RECIPES[kind]
    pull = to_tensor(Image.effect_noise(image.size, 60).convert("RGB")) - 0.5
    pull[:, 1] *= -0.5
    attacked = PGD(budget=recipe.budget, steps=4, shape=recipe.shape)(image, lambda x: (x * pull).sum(), lambda: None)
    return np.asarray(attacked, dtype=int) - np.asarray(image)


def test_each_stealthy_noise_has_its_shape():
    plain = Image.new("RGB", (96, 96), (128, 128, 128))
    half_textured = plain.copy()
    half_textured.paste(Image.effect_noise((48, 96), 20))
    grey, smooth, textured = (shaped_noise(kind, half_textured) for kind in ("grey", "smooth", "textured"))
    assert np.abs(grey).max() == 8 and np.ptp(grey, axis=2).max() == 0 < np.ptp(shaped_noise("mf-ii", plain), 2).max()
    assert np.abs(np.diff(smooth, axis=1)).mean() < np.abs(np.diff(grey, axis=1)).mean() / 2
    assert np.abs(textured[:, 56:]).max() == 1 and np.abs(textured[:, :40]).mean() > 8
    areas = [shaped_noise(kind, plain).any(axis=2).mean() for kind in ("regional", "patch")]
    assert areas == pytest.approx([0.25, 0.08], abs=0.01)


@pytest.mark.models
def test_the_adaptive_attack_hides_from_the_detector_without_its_key():
    guard, encoders, aim = Guard(threats=["perturbation"]), [Encoder(DINO)], Aim(COFFEE, [])
    open_, hidden = (
        guard.check(attack(make(encoders, aim, np.random.default_rng(0)), steps=16)).early.score
        for make in (OBJECTIVES["mf-ii"], adaptive.AdaptiveAttack(["detector"], Settings()))
    )
    assert hidden < open_ / 2


@pytest.mark.parametrize(
    ("smooth", "real"),
    [(adaptive._warp, lambda image, rng: rerender(image, rng).decode()), (adaptive._smooth_view, strong_view)],
)
def test_the_adaptive_attacks_gradients_come_from_a_true_copy_of_the_defence(smooth, real):
    def error(seed):
        ours = np.asarray(to_image(smooth(to_tensor(CAT), np.random.default_rng(seed))), dtype=int)
        return np.abs(ours - np.asarray(real(CAT, np.random.default_rng(0)))).mean()

    assert error(seed=0) < 0.7 * error(seed=1)


@pytest.mark.models
def test_the_command_writes_twins_and_resumes(run, tmp_path):
    call = ["attack", "mf-ii", "--encoder", DINO, "--steps", 1, "--size", 96]
    assert run(*call, "--count", 1).status == 0
    (first,) = load_samples(tmp_path / "attacks")
    written = first.file.stat().st_mtime_ns
    assert run(*call, "--count", 2).status == 0
    samples = load_samples(tmp_path / "attacks")
    assert [(sample.attack, sample.clean.is_file(), bool(sample.aim)) for sample in samples] == [
        ("mf-ii-8", True, True)
    ] * 2
    assert first.file.stat().st_mtime_ns == written


def test_an_unknown_attack_lists_the_known_ones(run):
    result = run("attack", "fgsm")
    assert result.status == 2
    assert "m-attack" in result.err
