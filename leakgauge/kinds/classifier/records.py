"""What the result says about a classifier and its images."""

from leakgauge.errors import first_few
from leakgauge.kinds.contract import Ready
from leakgauge.models.target import Target
from leakgauge.planning.classifier import Classifier
from leakgauge.result import DataRecord, PreprocessingRecord


def ready_classifier(
    target: Target, classifier: Classifier, on_training: float | None, on_held_out: float | None
) -> Ready[Target]:
    """`target` has been trained, where the audit was to train it. The numbers are its accuracies."""
    details = {
        "kind": "classifier",
        "arch": target.arch,
        "arch_sha256": target.arch_sha256,
        "revision": target.revision,
        "base": target.base,
        "checkpoint_weights": target.version,
        "outputs": target.outputs,
        "size": target.preprocessing.size,
        "mean": target.preprocessing.mean,
        "std": target.preprocessing.std,
        "preprocessing": _preprocessing_record(target),
        "train_accuracy": on_training,
        "test_accuracy": on_held_out,
        "claimed_accuracy": classifier.claim.accuracy if classifier.claim else None,
    }
    if (data := classifier.data) is None:
        return Ready(target, details, None, _not_tested(classifier))
    images = {"train": data.train, "held_out": data.held_out}
    if len(classifier.train) < len(data.train):
        images["used"] = classifier.train
    record = DataRecord(sets={}, unreadable=data.unreadable, duplicates=data.duplicates)
    return Ready(target, details, record, _not_tested(classifier), images)


def _preprocessing_record(target: Target) -> PreprocessingRecord:
    used = target.preprocessing
    return PreprocessingRecord(
        resize="transform" if used.transform and used.origins.get("resize") == "transform" else used.resize,
        crop_share=used.crop_share,
        interpolation=used.interpolation,
        bgr=used.bgr,
        origins=dict(used.origins),
        summary=" ".join([f"{used.describe()}.", used.describe_origins(), *target.assumed]),
    )


def _not_tested(classifier: Classifier) -> dict[str, str]:
    left, data = {}, classifier.data
    if not classifier.train:
        left["target.train_accuracy"] = "It needs --data."
    if not classifier.held_out:
        left["target.test_accuracy"] = "It needs --data with a test/ or val/ folder."
    if data and data.dropped:
        left["class folders"] = f"{first_few(data.dropped)}: they have no training images, and no output."
    if data and data.passed_over:
        left["another held-out split"] = "It has no labels that match the training classes."
    if data and classifier.used is None:
        left["training images"] = (
            "The checkpoint records other training images than those in --data, which inversion used."
        )
    return left
