"""What the terminal says of a gate's risk on the test split."""

import pandas as pd
import pytest

from uqbench.report.gate_sections import over_the_limit


# Of 100 samples at a risk of 5%, 11 or more are wrong with probability 0.0115, and 12 with 0.0043.
@pytest.mark.parametrize(
    ("errors", "more", "words"),
    [
        (11, {}, "11%, above the limit of 5%. That may be chance"),
        (12, {}, "12%, above the limit of 5%. That is too much for chance"),
        (12, {"risk_per_group": 0.2}, "20%, above the limit of 5%. That may be chance"),
        (12, {"risk_per_group": 0.04}, None),
        (5, {}, None),
        (0, {"accepted": 0, "risk": None}, None),
    ],
)
def test_a_risk_above_the_limit_is_pointed_out(errors, more, words):
    test = pd.Series({"accepted": 100, "accepted_errors": errors, "risk": errors / 100} | more)
    warning = over_the_limit(test, 0.05)
    assert words in warning if words else not warning
