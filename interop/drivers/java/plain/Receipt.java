package interop;

import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;

/** What a send returned. What a client does not expose stays null. */
final class Receipt {
    final String id;
    final int queue;
    final long offset;
    String offsetId;
    String recallHandle;

    Receipt(SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
        }
        id = result.getMsgId();
        queue = result.getMessageQueue().getQueueId();
        offset = result.getQueueOffset();
    }
}
