package interop;

import java.io.IOException;
import java.util.Collections;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.stereotype.Service;

/** Drives rocketmq-spring-boot-starter through its template and its listener annotation. */
public final class Main {
    @Service
    @RocketMQMessageListener(
            topic = "${interop.topic}",
            consumerGroup = "${interop.group}",
            selectorExpression = "${interop.expression}")
    static class Listener implements RocketMQListener<MessageExt>, RocketMQPushConsumerLifecycleListener {
        private final Command command;
        private final Inbox inbox;

        Listener(Command command, Inbox inbox) {
            this.command = command;
            this.inbox = inbox;
        }

        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            PushSettings.apply(command, consumer);
        }

        @Override
        public void onMessage(MessageExt message) {
            inbox.acceptOrThrow(Incoming.of(message));
        }
    }

    private Main() {}

    public static void main(String[] args) throws IOException {
        Driver driver = new Driver();
        Applications applications = new Applications(driver);
        driver.on("producer", command -> applications.start(command, new String[] {
            "rocketmq.name-server=" + command.namesrv, "rocketmq.producer.group=" + command.name,
        }));
        driver.on("send", command -> {
            RocketMQTemplate template = applications.bean(command, RocketMQTemplate.class);
            for (Command.Outgoing outgoing : command.messages) {
                String destination = outgoing.tag == null ? outgoing.topic : outgoing.topic + ":" + outgoing.tag;
                template.convertAndSend(destination, outgoing.body, Applications.headers(outgoing));
            }
            return Collections.emptyList();
        });
        driver.on("consumer", command -> applications.start(command, new String[] {
            "rocketmq.name-server=" + command.namesrv,
            "interop.topic=" + command.topic,
            "interop.group=" + command.group,
            "interop.expression=" + command.expression,
        }, Listener.class));
        driver.serve();
    }
}
