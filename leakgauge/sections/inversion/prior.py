"""Chooses the generator that attacks draw with, and the public images behind it."""

from dataclasses import dataclass, replace
from pathlib import Path

import huggingface_hub as hub

from leakgauge.attacks import ATTACKS
from leakgauge.config import AuditOptions
from leakgauge.data.folders import read_images
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import Size
from leakgauge.digests import file_digest
from leakgauge.errors import InputError, first_few, first_line
from leakgauge.models.checkpoints.files import CHECKPOINT_SUFFIXES
from leakgauge.models.checkpoints.reading import read_checkpoint
from leakgauge.models.checkpoints.source import HUB_NAME
from leakgauge.models.priors.files import gan_from
from leakgauge.models.priors.networks import Gan
from leakgauge.models.priors.smooth import smooth_gan
from leakgauge.models.priors.training import KINDS, GanRecipe
from leakgauge.result import PriorRecord
from leakgauge.sections.inversion.choice import PriorKnowledge

MIN_IMAGES = 10
MAX_IMAGES = 20_000
NO_IMAGES = "needs images that an attacker could have. Pass --public, or --data with a test/ folder"


@dataclass(frozen=True)
class PriorPlan:
    record: PriorRecord
    knowledge: PriorKnowledge
    public: ImageSet  # what retrieval searches; where it is empty, the generator's own pictures
    source: Gan | tuple[ImageSet, GanRecipe] | None  # None where no attack draws


def plan_prior(
    options: AuditOptions,
    attacks: list[str],
    private: ImageSet,
    train: ImageSet,
    held_out: ImageSet,
    size: Size,
) -> PriorPlan | None:
    """`train` is the part of `private` that the target learned from. The third part of `held_out` is the
    attacker's, unless --public is given."""
    needs = {ATTACKS[name].prior for name in attacks} - {None}
    if not needs:
        if options.public or options.prior or options.private_prior:
            raise InputError(f"{first_few(attacks)} uses no prior. Add an attack that does, such as gmi.")
        return None
    public = _public_images(options, private, held_out)
    knowledge: PriorKnowledge = "unknown" if options.public else "related"
    learned_from = "public" if options.public else "held-out"
    if "generator" not in needs:
        if options.prior or options.private_prior:
            raise InputError("retrieval draws with no prior. Add an attack that does, such as gmi.")
        if len(public) < MIN_IMAGES:
            raise InputError(f"retrieval {NO_IMAGES}.")
        record = PriorRecord(kind="none", images=learned_from, count=len(public))
        return PriorPlan(record, knowledge, public, None)

    images = _unlabelled(train) if options.private_prior else public
    with_critic = [name for name in attacks if ATTACKS[name].needs_critic]
    trained_kind = "wgan-gp" if with_critic else "dcgan"
    kind = options.prior or (trained_kind if images or options.private_prior else "smooth")
    if kind in KINDS:
        if len(images) < MIN_IMAGES:
            raise InputError(f"A {kind} prior {NO_IMAGES} (at least {MIN_IMAGES}).")
        side = options.prior_size or (32 if max(size) <= 48 else 64)
        recipe = GanRecipe(kind, side, options.prior_steps, options.flip, options.seed)
        if options.private_prior:
            knowledge, learned_from = "private", "private"
        record = PriorRecord(kind=kind, images=learned_from, count=len(images), sha256=images.digest)
        return PriorPlan(record, knowledge, public, (images, recipe))
    if options.private_prior:
        raise InputError(f"--private-prior trains a prior, so --prior must be {' or '.join(KINDS)}.")
    gan = smooth_gan() if kind == "smooth" else _read_generator(kind)
    if not gan.critic and with_critic:
        raise InputError(
            f"{with_critic[0]} needs a prior's critic, and {kind} has none. Use gmi, or train a prior."
        )
    if kind == "smooth":
        return PriorPlan(PriorRecord(kind=kind), "plain", public, gan)
    record = PriorRecord(kind="pretrained", name=Path(kind).name, sha256=gan.digest)
    return PriorPlan(record, "unknown", public if options.public else ImageSet(), gan)


def _unlabelled(images: ImageSet) -> ImageSet:
    return ImageSet.of(file._replace(label=0) for file in images.files[:MAX_IMAGES])


def _public_images(options: AuditOptions, train: ImageSet, held_out: ImageSet) -> ImageSet:
    """Without a copy of any private image, or of any that a judge learns from or is scored on."""
    if not options.public:
        return _unlabelled(held_out.part(2, of=3))
    taken = ImageSet(train.files + held_out.part(0, 3).files + held_out.part(1, 3).files)
    left = read_images(Path(options.public), "--public")[0].without_copies_of(taken)
    if not left:
        raise InputError(
            f"--public {options.public} holds only images of --data. For those, use --private-prior."
        )
    return _unlabelled(left)


def _read_generator(name: str) -> Gan:
    path = Path(name).expanduser()
    if not path.is_file():
        path = _download(name)
    return replace(gan_from(read_checkpoint(path)[0], name), digest=file_digest(path))


def _download(name: str) -> Path:
    """`owner/model`, or `owner/model/file` where it has several."""
    owner, model, file = [*name.split("/", 2), "", ""][:3]
    if (
        not HUB_NAME.fullmatch(repo := f"{owner}/{model}")
        or Path(model).suffix in CHECKPOINT_SUFFIXES
        or Path(owner).is_dir()
    ):
        raise InputError(
            f"--prior {name} is not a file, a Hugging Face name or one of {', '.join(KINDS)}, smooth."
        )
    try:
        if file:
            return Path(hub.hf_hub_download(repo, file))
        files = [each for each in hub.list_repo_files(repo) if Path(each).suffix in CHECKPOINT_SUFFIXES]
        if len(files) == 1:
            return Path(hub.hf_hub_download(repo, files[0]))
    except Exception as error:  # the client lets its transport's own errors through
        raise InputError(
            f"--prior {name} is no file here, and huggingface.co did not provide it: {first_line(error)}"
        ) from error
    raise InputError(
        f"--prior {name} has {len(files)} files of weights ({first_few(files)}). Write {repo}/FILE."
    )
