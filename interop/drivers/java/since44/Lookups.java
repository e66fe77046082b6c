package interop;

import java.util.Collections;
import java.util.List;
import org.apache.rocketmq.common.message.MessageQueue;

/** Finds stored messages through a producer. */
@SuppressWarnings("deprecation") // Their successors are in the admin tool, which is no part of the client.
final class Lookups {
    private final Producers producers;

    Lookups(Producers producers) {
        this.producers = producers;
    }

    List<Incoming> byOffsetId(Command command) throws Exception {
        return Incoming.all(Collections.singletonList(producers.named(command).viewMessage(command.topic, command.key)));
    }

    /** Not by viewMessage, which first reads any id as an address and dials it. */
    List<Incoming> byUniqueId(Command command) throws Exception {
        return Incoming.all(Collections.singletonList(
                producers.named(command).getDefaultMQProducerImpl().queryMessageByUniqKey(command.topic, command.key)));
    }

    List<Incoming> byKey(Command command) throws Exception {
        return Incoming.all(producers
                .named(command)
                .queryMessage(command.topic, command.key, command.limit, command.fromMillis, command.toMillis)
                .getMessageList());
    }

    long offsetAt(Command command) throws Exception {
        MessageQueue queue = new MessageQueue(command.topic, "broker-a", command.queue);
        return producers.named(command).searchOffset(queue, command.fromMillis);
    }
}
