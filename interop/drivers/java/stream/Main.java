package interop;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;
import org.springframework.cloud.stream.function.StreamBridge;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.GenericMessage;

/** Drives Spring Cloud Stream's RocketMQ binder through StreamBridge and a function binding. */
public final class Main {
    private static final String NAME_SERVER = "spring.cloud.stream.rocketmq.binder.name-server=";
    private static final String BINDING = "spring.cloud.stream.bindings.receive-in-0.";
    private static final String ROCKETMQ = "spring.cloud.stream.rocketmq.bindings.receive-in-0.consumer.";

    static class Functions {
        @Bean
        Consumer<Message<byte[]>> receive(Inbox inbox) {
            return message -> inbox.acceptOrThrow(incoming(message));
        }
    }

    private Main() {}

    public static void main(String[] args) throws IOException {
        Driver driver = new Driver();
        Applications applications = new Applications(driver);
        driver.on("producer", command -> applications.start(command, new String[] {
            NAME_SERVER + command.namesrv, "spring.cloud.stream.rocketmq.default.producer.group=" + command.name,
        }));
        driver.on("send", command -> {
            StreamBridge bridge = applications.bean(command, StreamBridge.class);
            for (Command.Outgoing outgoing : command.messages) {
                if (!bridge.send(outgoing.topic, message(outgoing))) {
                    throw new IllegalStateException("the binder refused the message");
                }
            }
            return Collections.emptyList();
        });
        driver.on("consumer", command -> applications.start(command, new String[] {
            NAME_SERVER + command.namesrv,
            "spring.cloud.function.definition=receive",
            BINDING + "destination=" + command.topic,
            BINDING + "group=" + command.group,
            // Otherwise Spring retries in the process and the broker never hears of a failure.
            BINDING + "consumer.max-attempts=1",
            ROCKETMQ + "subscription=" + command.expression,
            ROCKETMQ + "consume-from-where=CONSUME_FROM_" + command.position,
            ROCKETMQ + "push.max-reconsume-times=" + (command.maxReconsumeTimes == null ? -1 : command.maxReconsumeTimes),
        }, Functions.class));
        driver.serve();
    }

    private static Message<byte[]> message(Command.Outgoing outgoing) {
        Map<String, Object> headers = Applications.headers(outgoing);
        if (outgoing.tag != null) {
            headers.put("TAGS", outgoing.tag);
        }
        return new GenericMessage<>(outgoing.body.getBytes(StandardCharsets.UTF_8), headers);
    }

    private static Incoming incoming(Message<byte[]> message) {
        Map<String, String> headers = new HashMap<>();
        message.getHeaders().forEach((key, value) -> headers.put(key, value.toString()));
        Incoming incoming = new Incoming();
        incoming.topic = headers.get("ROCKET_MQ_TOPIC");
        incoming.body = new String(message.getPayload(), StandardCharsets.UTF_8);
        incoming.tag = headers.get("ROCKET_TAGS");
        incoming.keys = headers.get("ROCKET_KEYS");
        incoming.properties = headers;
        incoming.id = headers.get("ROCKET_MQ_MESSAGE_ID");
        incoming.queue = Integer.parseInt(headers.get("ROCKET_MQ_QUEUE_ID"));
        return incoming;
    }
}
