package interop;

import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;

/** What every version of the client has. Each "since" folder extends it with what a later one added. */
class Api {
    void register(Driver driver, Producers producers) {
        Consumers consumers = new Consumers(driver, this);
        driver.on("producer", producers::start);
        driver.on("send", producers::send);
        driver.on("consumer", consumers::start);
        driver.on("pull", consumers::pull);
    }

    DefaultMQProducer newProducer(Command command) {
        return new DefaultMQProducer(command.name);
    }

    DefaultMQPushConsumer newConsumer(Command command) {
        return new DefaultMQPushConsumer(command.group);
    }

    void configure(Command command, ClientConfig client) {
        client.setNamesrvAddr(command.namesrv);
    }

    void subscribe(Command command, DefaultMQPushConsumer consumer) throws Exception {
        consumer.subscribe(command.topic, command.expression);
    }

    Receipt receipt(SendResult result) {
        return new Receipt(result);
    }
}
