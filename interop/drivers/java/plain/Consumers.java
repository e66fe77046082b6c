package interop;

import java.util.Collections;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageQueue;

final class Consumers {
    private static final int SUSPEND_MILLIS = 50;

    private final Driver driver;
    private final Api api;

    Consumers(Driver driver, Api api) {
        this.driver = driver;
        this.api = api;
    }

    Object start(Command command) throws Exception {
        Inbox inbox = new Inbox(driver, command);
        DefaultMQPushConsumer consumer = api.newConsumer(command);
        api.configure(command, consumer);
        PushSettings.apply(command, consumer);
        api.subscribe(command, consumer);
        if (command.ordered) {
            consumer.registerMessageListener(orderly(inbox));
        } else {
            consumer.registerMessageListener(concurrently(inbox));
        }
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
            return Incoming.all(
                    result.getPullStatus() == PullStatus.FOUND ? result.getMsgFoundList() : Collections.emptyList());
        } finally {
            // Client 5 can take 3 s to shut down, which must not count as the pull's time.
            new Thread(consumer::shutdown).start();
        }
    }

    private static MessageListenerConcurrently concurrently(Inbox inbox) {
        return (batch, context) -> inbox.accept(Incoming.all(batch))
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    }

    private static MessageListenerOrderly orderly(Inbox inbox) {
        return (batch, context) -> {
            context.setSuspendCurrentQueueTimeMillis(SUSPEND_MILLIS);
            return inbox.accept(Incoming.all(batch))
                    ? ConsumeOrderlyStatus.SUCCESS
                    : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
        };
    }
}
