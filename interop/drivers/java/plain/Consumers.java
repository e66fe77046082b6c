package interop;

import java.util.Collections;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

final class Consumers {
    private final Driver driver;

    Consumers(Driver driver) {
        this.driver = driver;
    }

    Object start(Command command) throws Exception {
        Inbox inbox = new Inbox(driver, command);
        MessageListenerConcurrently listener = (batch, context) -> inbox.accept(incoming(batch))
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                : ConsumeConcurrentlyStatus.RECONSUME_LATER;
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(command.group);
        consumer.setNamesrvAddr(command.namesrv);
        PushSettings.apply(command, consumer);
        consumer.subscribe(command.topic, command.expression);
        consumer.registerMessageListener(listener);
        consumer.start();
        return driver.started(command, consumer::shutdown);
    }

    /** One long poll. Unlike a push consumer, it shows the application the broker's refusals. */
    @SuppressWarnings("deprecation") // Its successor is missing from older versions. Java 8 would flag an import too.
    List<Incoming> pull(Command command) throws Exception {
        org.apache.rocketmq.client.consumer.DefaultMQPullConsumer consumer =
                new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer(command.group);
        consumer.setNamesrvAddr(command.namesrv);
        consumer.setInstanceName(command.name);
        consumer.start();
        try {
            MessageQueue queue = new MessageQueue(command.topic, "broker-a", command.queue);
            PullResult result = consumer.pullBlockIfNotFound(queue, "*", command.offset, 32);
            return incoming(
                    result.getPullStatus() == PullStatus.FOUND ? result.getMsgFoundList() : Collections.emptyList());
        } finally {
            // Client 5 can take 3 s to shut down, which must not count as the pull's time.
            new Thread(consumer::shutdown).start();
        }
    }

    private static List<Incoming> incoming(List<MessageExt> messages) {
        return messages.stream().map(Incoming::of).collect(Collectors.toList());
    }
}
