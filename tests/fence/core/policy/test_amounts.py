"""An amount is read only if it can mean one sum."""

from decimal import Decimal

import pytest

from fence.core.policy.amounts import read_amount

READ = {
    "1500": ["1,500", "$1,500", "1500 USD", "usd1500", "US$ 1,500.00", "$1,500 USD", "1\u202f500 €", " 1500 dollars "],
    "1500.25": ["1,500.25", "1.500,25 EUR", "1 500,25", "CHF 1'500.25", "£1500.25"],
    "1500000": ["1,500,000", "1.500.000", "₹15,00,000"],
    "1.5": ["1.500", "$1.50"],
    "-5": ["-$5", "$-5"],
}


@pytest.mark.parametrize(("written", "amount"), [(each, amount) for amount in READ for each in READ[amount]])
def test_an_amount_with_one_meaning_is_read(written, amount):
    assert read_amount(written) == Decimal(amount)


@pytest.mark.parametrize(
    "written",
    ["1,50", "0,500", "1500,000", "€1.500", "1.500 EUR", "1.5k", "2 MIO", "50¢", "(5)", "5-10", "5 10", "--$5", "-$-5",
     "1,500.000,5", "$", "", "1," * 100_000, None, True, [5]],
    ids=lambda written: str(written)[:12],
)  # fmt: skip
def test_any_other_is_not(written):
    assert read_amount(written) is None
