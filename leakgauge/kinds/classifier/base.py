"""Where a classifier's base is taken from: the options, an adapter, a record of training, or a search."""

from contextlib import suppress

from leakgauge.digests import digest_of
from leakgauge.errors import InputError
from leakgauge.models.checkpoints.adapters import find_base
from leakgauge.models.checkpoints.architectures import Architecture, find_architecture
from leakgauge.models.checkpoints.bases import NO_BASE, Base, base_from, name_of, named_base, search_for_base
from leakgauge.models.checkpoints.reading import weights_digest
from leakgauge.models.checkpoints.source import locate
from leakgauge.models.target import Target
from leakgauge.models.training.pretrained import Pretrained, find_pretrained, start_module
from leakgauge.planning.classifier import Classifier
from leakgauge.planning.inputs import AuditInputs


def find_classifier_base(inputs: AuditInputs, classifier: Classifier) -> Base | None:
    """None where it is unknown."""
    options, target = inputs.options, classifier.target
    if job := classifier.training:
        if options.base:
            raise InputError("--train knows the weights that it starts from, so it takes no --base.")
        return _start_of_training(target, job.arch, job.pretrained, job.recipe.seed)
    if target.base and options.model:  # an adapter
        return base_from(find_base(locate(options.model), options.base))
    if options.base:
        return named_base(options.base, target)
    if target.recipe and isinstance(seed := target.recipe.get("seed"), int) and 0 <= seed < 2**63:
        with suppress(InputError):  # the public weights may be out of reach here
            arch = classifier.arch or find_architecture(target.arch, allow_code=False)
            pretrained = find_pretrained(arch) if target.recipe.get("pretrained") else None
            base = _start_of_training(target, arch, pretrained, seed)
            if not pretrained or base.start_of(target.network.module):
                return base
    return search_for_base(target, inputs.config.get("_name_or_path"))


def _start_of_training(target: Target, arch: Architecture, pretrained: Pretrained | None, seed: int) -> Base:
    """A checkpoint from `leakgauge train` has its seed, so an attacker can rebuild a random start too."""
    module = start_module(arch, target.outputs, target.preprocessing, pretrained, seed)
    name = name_of(pretrained) if pretrained else NO_BASE
    return Base(name, digest_of(name, weights_digest(module)), module.state_dict())
