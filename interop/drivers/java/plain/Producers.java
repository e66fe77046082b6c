package interop;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageQueue;

final class Producers {
    private final Driver driver;
    private final Api api;
    private final Map<String, DefaultMQProducer> running = new ConcurrentHashMap<>();

    Producers(Driver driver, Api api) {
        this.driver = driver;
        this.api = api;
    }

    Object start(Command command) throws Exception {
        return start(command, api.newProducer(command));
    }

    Object start(Command command, DefaultMQProducer producer) throws Exception {
        api.configure(command, producer);
        producer.setInstanceName(command.name);
        // 3.2.6 stops at 128 KiB unless told otherwise.
        producer.setMaxMessageSize(4 << 20);
        if (!command.compress) {
            producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        }
        if (command.once) {
            producer.setRetryTimesWhenSendFailed(0);
        }
        producer.start();
        running.put(command.name, producer);
        return driver.started(command, producer::shutdown);
    }

    DefaultMQProducer named(Command command) {
        return running.get(command.name);
    }

    List<Receipt> send(Command command) throws Exception {
        DefaultMQProducer producer = named(command);
        List<SendResult> results = new ArrayList<>();
        switch (command.mode) {
            case "sync":
                for (Command.Outgoing outgoing : command.messages) {
                    results.add(sendSync(producer, outgoing));
                }
                break;
            case "async":
                List<CompletableFuture<SendResult>> pending = new ArrayList<>();
                for (Command.Outgoing outgoing : command.messages) {
                    pending.add(sendAsync(producer, outgoing));
                    // Concurrent first sends race to connect, and in 4.4.0 one closes the other's channel.
                    pending.get(0).join();
                }
                pending.forEach(future -> results.add(future.join()));
                break;
            case "oneway":
                for (Command.Outgoing outgoing : command.messages) {
                    producer.sendOneway(message(outgoing));
                }
                break;
            case "batch":
                List<Message> batch = command.messages.stream().map(Producers::message).collect(Collectors.toList());
                // By reflection, because 3.x has no batches and must still compile.
                results.add((SendResult) producer.getClass().getMethod("send", Collection.class).invoke(producer, batch));
                break;
            default:
                throw new UnsupportedOperationException(command.mode);
        }
        return results.stream().map(api::receipt).collect(Collectors.toList());
    }

    private static SendResult sendSync(DefaultMQProducer producer, Command.Outgoing outgoing) throws Exception {
        if (outgoing.queue == null) {
            return producer.send(message(outgoing));
        }
        return producer.send(message(outgoing), new MessageQueue(outgoing.topic, "broker-a", outgoing.queue));
    }

    private static CompletableFuture<SendResult> sendAsync(DefaultMQProducer producer, Command.Outgoing outgoing)
            throws Exception {
        CompletableFuture<SendResult> future = new CompletableFuture<>();
        producer.send(message(outgoing), new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                future.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                future.completeExceptionally(failure);
            }
        });
        return future;
    }

    static Message message(Command.Outgoing outgoing) {
        byte[] body = outgoing.body.getBytes(StandardCharsets.UTF_8);
        Message message = new Message(outgoing.topic, outgoing.tag, String.join(" ", outgoing.keys), body);
        // Unlike putUserProperty, this takes the client's own properties too, such as those of timers.
        outgoing.properties.forEach((key, value) -> MessageAccessor.putProperty(message, key, value));
        return message;
    }
}
