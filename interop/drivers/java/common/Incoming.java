package interop;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.rocketmq.common.message.MessageExt;

/** A message as the application sees it. What a client does not expose stays null. */
final class Incoming {
    String topic;
    String body;
    String tag;
    String keys;
    Map<String, String> properties;
    String id;
    int queue;
    Long offset;
    Integer reconsumeTimes;
    Integer storedBytes;

    static List<Incoming> all(List<MessageExt> messages) {
        return messages.stream().map(Incoming::of).collect(Collectors.toList());
    }

    static Incoming of(MessageExt message) {
        Incoming incoming = new Incoming();
        incoming.topic = message.getTopic();
        incoming.body = new String(message.getBody(), StandardCharsets.UTF_8);
        incoming.tag = message.getTags();
        incoming.keys = message.getKeys();
        incoming.properties = message.getProperties();
        incoming.id = message.getMsgId();
        incoming.queue = message.getQueueId();
        incoming.offset = message.getQueueOffset();
        incoming.reconsumeTimes = message.getReconsumeTimes();
        incoming.storedBytes = message.getStoreSize();
        return incoming;
    }
}
