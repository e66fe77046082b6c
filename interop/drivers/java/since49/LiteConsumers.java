package interop;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageQueue;

/** Lite pull consumers that commit only when told to. */
final class LiteConsumers {
    private final Driver driver;
    private final Api api;
    private final Map<String, DefaultLitePullConsumer> running = new ConcurrentHashMap<>();

    LiteConsumers(Driver driver, Api api) {
        this.driver = driver;
        this.api = api;
    }

    Object start(Command command) throws Exception {
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(command.group);
        api.configure(command, consumer);
        consumer.setInstanceName(command.name);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAutoCommit(false);
        if (command.queues == null) {
            consumer.subscribe(command.topic, command.expression);
        } else {
            consumer.assign(command.queues.stream().map(id -> queue(command, id)).collect(Collectors.toList()));
        }
        consumer.start();
        running.put(command.name, consumer);
        return driver.started(command, consumer::shutdown);
    }

    List<Incoming> poll(Command command) {
        return Incoming.all(running.get(command.name).poll(command.waitMillis));
    }

    Object seek(Command command) throws Exception {
        running.get(command.name).seek(queue(command, command.queue), command.offset);
        return null;
    }

    @SuppressWarnings("deprecation") // Its successor is missing from 4.9.
    Object commit(Command command) {
        running.get(command.name).commitSync();
        return null;
    }

    private static MessageQueue queue(Command command, int id) {
        return new MessageQueue(command.topic, "broker-a", id);
    }
}
