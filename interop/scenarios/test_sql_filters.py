"""SQL92 subscriptions, which only the broker evaluates."""

import pytest

from harness.clients import JAVA_4_4, JAVA_5, SINCE_4_4
from harness.driver import ClientError
from harness.messages import Message, numbered

ORDERS = {
    "small": ("paid", {"amount": "5", "region": "east"}),
    "large": ("paid", {"amount": "500", "region": "west", "note": "it's urgent"}),
    "exact": ("open", {"amount": "12", "region": "华东", "rate": "0.5"}),
    "bare": (None, {}),
}
MATCHES = {
    "amount BETWEEN 5 AND 12 AND TAGS = 'paid'": ["small"],
    "region IN ('west', '华东')": ["large", "exact"],
    "note = 'it''s urgent' or rate < 0.75": ["large", "exact"],
    "region IS NULL": ["bare"],
    # A comparison with a missing property is unknown, and so is its negation.
    "NOT (amount > 100)": ["small", "exact"],
    "region NOT IN ('east')": ["large", "exact"],
}


@pytest.mark.clients(SINCE_4_4)
def test_expressions_select_messages(driver, topic, group):
    orders = {
        body: Message(topic, body, tag, properties=properties, queue=0)
        for body, (tag, properties) in ORDERS.items()
    }
    # Every consumer takes this one, which shows that it has passed the others.
    last = Message(topic, "last", properties={"last": "yes"}, queue=0)
    driver.producer().send([*orders.values(), last])

    consumers = [
        driver.consumer(topic, f"{group}-{n}", expression=f"({text}) OR last = 'yes'", sql=True)
        for n, text in enumerate(MATCHES)
    ]

    for consumer, matches in zip(consumers, MATCHES.values(), strict=True):
        consumer.expect([*(orders[body] for body in matches), last])


def test_match_is_found_behind_a_long_run_of_others(driver, topic, group):
    wanted = Message(topic, "wanted", properties={"amount": "7"}, queue=0)
    driver.producer().send([*numbered(topic, "other", 1000, queue=0), wanted])

    driver.consumer(topic, group, expression="amount = 7", sql=True).expect([wanted])


# Go never asks the broker to check an expression.
@pytest.mark.clients([JAVA_4_4, JAVA_5])
def test_bad_expression_fails_the_start(driver, topic, group):
    for n, text in enumerate(["amount >", "(amount > 5", "amount > 'five'"]):
        with pytest.raises(ClientError, match="CODE: 23 "):
            driver.consumer(topic, f"{group}-{n}", expression=text, sql=True)
