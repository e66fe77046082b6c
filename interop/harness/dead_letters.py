"""Reading a group's dead letters."""

from harness.driver import Consumer, Driver


def dead_letter_topic(group: str) -> str:
    return f"%DLQ%{group}"


def read_dead_letters(driver: Driver, group: str) -> Consumer:
    """Waits for the first one, which creates the topic."""
    driver.broker.await_route(dead_letter_topic(group))
    return driver.consumer(dead_letter_topic(group), f"{group}-dead", position="FIRST_OFFSET")
