"""How a classifier's fields follow from its outputs."""

import torch

from uqbench import Rule, log_odds, precise

from ._sets import SET_RULES

RULES = (
    *SET_RULES,
    Rule("predictions", ("logits",), lambda logits: logits.argmax(1)),
    Rule("predictions", ("probs",), lambda probs: probs.argmax(1)),
    Rule("loss", ("predictions", "labels"), lambda found, true: (found != true).float()),
    Rule("probs", ("logits",), lambda logits: logits.softmax(1)),
    Rule("log_probs", ("logits",), lambda logits: logits.log_softmax(1)),
    Rule("log_probs", ("probs",), torch.log),
    Rule("log_odds", ("logits", "predictions"), log_odds),
    Rule("log_odds", ("probs", "predictions"), lambda p, c: log_odds(precise(p).log(), c)),
    Rule("log_odds", ("confidence",), lambda confidence: precise(confidence).logit()),
    Rule("confidence", ("logits", "log_odds"), lambda _, odds: odds.sigmoid()),
    Rule(
        "confidence", ("probs", "predictions"), lambda p, c: precise(p.gather(1, c[:, None])[:, 0])
    ),
)
