package interop;

import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;

/** Adds POP, assignment by the broker, and recall. */
final class Api55 extends Api49 {
    // This client's first call loads so many classes that a busy machine overruns the usual 3 s.
    private static final int TIMEOUT_MILLIS = 15_000;

    @Override
    void register(Driver driver, Producers producers) {
        super.register(driver, producers);
        driver.on("recall", command -> producers.named(command).recallMessage(command.topic, command.handle));
        driver.on("commitOffset", new Offsets(producers)::commit);
        Pops pops = new Pops(producers);
        driver.on("pop", pops::pop);
        driver.on("ack", pops::ack);
        driver.on("batchAck", pops::batchAck);
        driver.on("changeInvisibleTime", pops::changeInvisibleTime);
    }

    @Override
    DefaultMQPushConsumer newConsumer(Command command) {
        DefaultMQPushConsumer consumer = super.newConsumer(command);
        consumer.setClientRebalance(!command.brokerAssigns);
        return consumer;
    }

    @Override
    void configure(Command command, ClientConfig client) {
        super.configure(command, client);
        if (command.hasty) {
            return;
        }
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        if (client instanceof DefaultMQProducer) {
            ((DefaultMQProducer) client).setSendMsgTimeout(TIMEOUT_MILLIS);
        }
    }

    @Override
    Receipt receipt(SendResult result) {
        Receipt receipt = super.receipt(result);
        receipt.recallHandle = result.getRecallHandle();
        return receipt;
    }
}
