"""Scores from a language model's next-token distributions, as VL-MIA defines them (Li et al. 2024)."""

import torch
from torch import Tensor

ORDERS = (0.5, 1, 2)
SHARES = (0, 10, 100)  # per cent of the positions
MIN_K = 20
SLICES = ("img", "inst", "desp", "inst+desp")  # the image, the instruction, the description, and both texts
# Each setting, and the method that it is a variant of. `certainty` ignores which token is right.
SETTINGS = {
    "max_prob_gap": "certainty",
    **{f"max_renyi_{order}_{share}": "certainty" for order in ORDERS for share in SHARES},
    "perplexity": "perplexity",
    "min_k": "min_k",
    **{f"mod_renyi_{order}": "mod_renyi" for order in ORDERS},
}


def text_slices(slices: dict[str, Tensor]) -> dict[str, Tensor]:
    """With `inst+desp`, where the model predicts its prompt at all."""
    if "inst" not in slices:
        return slices
    return slices | {"inst+desp": torch.cat([slices["inst"], slices["desp"]])}


def top_mean(values: Tensor, share: int) -> float:
    return float(values.topk(max(1, share * len(values) // 100)).values.mean())


def renyi_entropy(log_p: Tensor, p: Tensor, order: float) -> Tensor:
    return -(p * log_p).sum(1) if order == 1 else p.pow(order).sum(1).log() / (1 - order)


def modified_entropy(log_p: Tensor, tokens: Tensor, order: float = 1) -> Tensor:
    """Small only where the right token is likely (Song and Mittal 2021, for order 1)."""
    p, right, power = log_p.exp(), tokens[:, None], abs(1 - order)
    log_own = log_p.gather(1, right)[:, 0]
    others = p.scatter_(1, right, 0).clamp_(max=1 - torch.finfo(p.dtype).eps)
    log_rest = torch.log1p(-others)
    if order == 1:
        return log_own.expm1() * log_own - (others * log_rest).sum(1)
    return (
        log_own.expm1() * (power * log_own).expm1() - (others * (power * log_rest).expm1()).sum(1)
    ) / power


def log_probabilities(logits: Tensor) -> Tensor:
    """Finite, even for tokens that the model rules out."""
    return logits.float().log_softmax(1).clamp_(min=-1e4)


def mean_log_likelihood(logits: Tensor, tokens: Tensor) -> float:
    return float(log_probabilities(logits).gather(1, tokens[:, None]).mean())


def likelihood_scores(logits: Tensor, tokens: Tensor, slices: dict[str, Tensor]) -> dict[str, float]:
    """From (positions, vocabulary) logits and the token that follows each. Names read `attack/slice`."""
    log_p, slices = log_probabilities(logits), text_slices(slices)
    p, own = log_p.exp(), log_p.gather(1, tokens[:, None])[:, 0]
    first, second = log_p.topk(2).values.unbind(1)
    entropies = {order: renyi_entropy(log_p, p, order) for order in ORDERS}
    start = int(slices.get("inst", slices["desp"])[0])  # image positions have no token to predict
    modified = {order: modified_entropy(log_p[start:], tokens[start:], order) for order in ORDERS}
    scores: dict[str, float] = {}
    for name, rows in slices.items():
        found = {"max_prob_gap": float((first - second)[rows].mean())}
        found |= {f"max_renyi_{a}_{k}": -top_mean(entropies[a][rows], k) for a in ORDERS for k in SHARES}
        if name != "img":
            found["perplexity"] = -float((-own[rows].double().mean()).clamp(max=700).exp())
            found["min_k"] = -top_mean(-own[rows], MIN_K)
            found |= {f"mod_renyi_{a}": -float(modified[a][rows - start].mean()) for a in ORDERS}
        scores |= {f"{attack}/{name}": score for attack, score in found.items()}
    return scores


def divergences(logits: Tensor, other: Tensor, slices: dict[str, Tensor]) -> dict[str, float]:
    """KL(original ‖ other), summed over each slice."""
    found = {}
    for name, rows in slices.items():
        log_p, log_q = log_probabilities(logits[rows]), log_probabilities(other[rows])
        found[name] = float((log_p.exp() * (log_p - log_q)).sum())
    return found | ({"inst+desp": found["inst"] + found["desp"]} if "inst" in found else {})
