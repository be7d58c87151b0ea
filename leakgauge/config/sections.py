"""The options of each section, and the judges that the sections share."""

from typing import Literal

from leakgauge.config.fields import Options, option
from leakgauge.config.values import Address, Bands, GanSide, MembershipBands, Named, Names, Weights


class InversionOptions(Options):
    classes: Names | None = option(None, "Target", "A,B|FILE", "Audit only these, by name or index.")
    attack: Names | None = option(
        None,
        "Attack",
        "A,B",
        "One or more of fv, fv-gan, gmi, gmi-a, gmi-b, gmi-c, lucent, scores-only, labels-only, retrieval "
        "and pixels. fv, or the one that suits --access.",
    )
    steps: int | None = option(
        None, "Attack", "N", "Optimisation steps. Set by the attack.", ge=1, le=100_000
    )
    queries: int | None = option(
        None, "Attack", "N", "For each image of scores-only and labels-only, at most. 2,000.", ge=40, le=10**7
    )
    layer: str | None = option(None, "Attack", "NAME", "Aim fv and fv-gan at this inner layer.")
    per_class: int = option(10, "Attack", "N", "Reconstructions of each class in a trial.", ge=1, le=10_000)
    trials: int = option(1, "Attack", "N", "Independent repeats of the attack.", ge=1, le=1000)
    candidates: Names | None = option(
        None,
        "Attack",
        "A,B|FILE",
        "Labels that an attacker would try, wrong ones too. A built-in vocabulary.",
    )
    record_images: int = option(
        100, "Attack", "N", "Training images of each class that reconstructions are compared with.", ge=1
    )

    public: Address | None = option(
        None, "Prior", "DIR", "Images that an attacker could have. A third of the held-out ones."
    )
    prior: Named | None = option(
        None,
        "Prior",
        "KIND|FILE",
        "dcgan, wgan-gp, smooth, or a pretrained generator's file or Hugging Face name. Suits the attacks.",
    )
    private_prior: bool = option(False, "Prior", "", "Train it on the private images, as a worst case.")
    prior_steps: int = option(4000, "Prior", "N", "Training steps, of 32 images each.", ge=1)
    prior_size: GanSide | None = option(
        None, "Prior", "N", "32, 64 or 128 pixels. 32 for a target of up to 48, and else 64."
    )

    proxy_steps: int = option(
        50, "Judges", "N", "Steps from the evaluation model to the proxy.", ge=1, le=10_000
    )
    tune_judges: Literal["held-out", "private"] | None = option(
        None,
        "Judges",
        "IMAGES",
        "Fine-tune the captioner and the zero-shot judge, on held-out or private images.",
    )
    tune_images: int = option(50, "Judges", "N", "At most this many of each class, for that.", ge=1)
    tune_epochs: int = option(5, "Judges", "N", "Passes over them.", ge=1)

    weights: Weights = option(
        (0.25, 0.25, 0.25, 0.25), "Verdict", "Q,F,L,S", "WCAL weights: quality, feature, label, stealing."
    )
    paper_bands: Bands = option((0.55, 0.65), "Verdict", "LOW,HIGH", "Where WCAL's paper band changes.")
    exposure_bands: Bands = option((0.4, 0.55), "Verdict", "LOW,HIGH", "Where exposure changes the verdict.")


class MembershipOptions(Options):
    membership: Names = option(
        "default", "Membership", "A,B", "The attacks: default, all, none, or names such as default,rmia."
    )
    membership_images: int = option(
        1000, "Membership", "N", "At most this many of each set.", ge=5, le=10_000
    )
    sweep: bool = option(False, "Membership", "", "Plot ICIMIA at every strength of corruption in its paper.")
    query: Address | None = option(None, "Membership", "DIR", "Images to answer for, one by one.")
    query_fpr: float = option(
        0.05, "Membership", "X", "The false-positive rate that sets λ for them.", gt=0, lt=1
    )
    query_attack: str | None = option(
        None, "Membership", "NAME", "The attack that scores them. The strongest."
    )
    threshold: float | None = option(None, "Membership", "X", "Your own λ: a higher score means a member.")
    membership_bands: MembershipBands = option(
        (0.25, 0.55, 0.65),
        "Verdict",
        "TPR,AUC,AUC",
        "High over this TPR, a leak is called faint under this AUC, low under this one.",
    )


class JudgeOptions(Options):
    judges: Address | None = option(None, "Judges", "DIR", "A folder from `leakgauge download`.")
    captioner: Named = option(
        "HuggingFaceTB/SmolVLM-256M-Instruct", "Judges", "NAME|DIR", "Describes images."
    )
    prompt: str | None = option(None, "Judges", "TEXT", "What the captioner is asked. Suits the captioner.")
    zero_shot: Named = option(
        "google/siglip-base-patch16-224", "Judges", "NAME|DIR", "A SigLIP or CLIP model."
    )
    text_judge: Named = option(
        "sentence-transformers/all-MiniLM-L6-v2", "Judges", "NAME|DIR", "A sentence embedder or an NLI model."
    )
    evaluator: Literal["frozen", "inception-v3", "vit-b16"] = option(
        "frozen", "Judges", "KIND", "The evaluation model: frozen, inception-v3 or vit-b16."
    )
    evaluator_weights: Named | None = option(
        None, "Judges", "NAME|DIR", "Its pretrained weights. Set by the kind."
    )
    evaluator_epochs: int = option(3, "Judges", "N", "Epochs for a fine-tuned evaluation model.", ge=1)
    embedder: Named = option(
        "sentence-transformers/all-MiniLM-L6-v2", "Membership", "NAME|DIR", "Compares two descriptions."
    )
    blind_encoder: Named = option(
        "facebook/dinov2-small",
        "Membership",
        "NAME|DIR",
        "An unrelated image model, for the blind baseline and for distances.",
    )
