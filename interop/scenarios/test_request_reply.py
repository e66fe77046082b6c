"""A producer waits for a consumer's answer."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness.clients import JAVA_5, SINCE_4_9
from harness.driver import ClientError
from harness.messages import Message
from harness.waiting import eventually


def answer(replier, request):
    """Go asks before its first heartbeat, and until that the broker has nowhere to send a reply."""

    def accepted():
        with suppress(ClientError):
            replier.reply(request, f"answer to {request.body}")
            return True
        return False

    assert eventually(accepted, 5)


@pytest.mark.clients(SINCE_4_9)
def test_each_reply_reaches_the_producer_that_asked(driver, launch, topic, group):
    other = launch(JAVA_5)
    for number, (asker, responder) in enumerate([(driver, other), (other, driver)]):
        questions = [Message(topic, f"question-{number}-{n}", f"t{number}") for n in range(2)]
        options = {"expression": f"t{number}", "position": "FIRST_OFFSET"}
        requests = responder.consumer(topic, f"{group}-{number}", **options)
        replier = responder.producer()
        with ThreadPoolExecutor() as background:
            answers = [background.submit(asker.producer().request, q) for q in questions]

            for request in reversed(requests.expect(questions)):
                answer(replier, request)

            assert [a.result() for a in answers] == [f"answer to {q.body}" for q in questions]
