package interop;

import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.remoting.protocol.header.UpdateConsumerOffsetRequestHeader;

/** Offset commits that wait for their answer, which a consumer's own never show the application. */
final class Offsets {
    private static final long TIMEOUT_MILLIS = 3_000;

    private final Producers producers;

    Offsets(Producers producers) {
        this.producers = producers;
    }

    static MQClientInstance client(Producers producers, Command command) {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(producers.named(command));
    }

    Object commit(Command command) throws Exception {
        UpdateConsumerOffsetRequestHeader header = new UpdateConsumerOffsetRequestHeader();
        header.setConsumerGroup(command.group);
        header.setTopic(command.topic);
        header.setQueueId(command.queue);
        header.setCommitOffset(command.offset);
        MQClientInstance client = client(producers, command);
        client.updateTopicRouteInfoFromNameServer(command.topic);
        String master = client.findBrokerAddressInPublish("broker-a");
        client.getMQClientAPIImpl().updateConsumerOffset(master, header, TIMEOUT_MILLIS);
        return null;
    }
}
