package interop;

import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;

/** Adds transactions, lookups, SQL92 and traces. */
class Api44 extends Api {
    private static final int BRISK_MILLIS = 500;

    @Override
    void register(Driver driver, Producers producers) {
        super.register(driver, producers);
        Transactions transactions = new Transactions(driver, producers);
        driver.on("transactionalProducer", transactions::start);
        driver.on("transact", transactions::send);
        Lookups lookups = new Lookups(producers);
        driver.on("byOffsetId", lookups::byOffsetId);
        driver.on("byUniqueId", lookups::byUniqueId);
        driver.on("byKey", lookups::byKey);
        driver.on("offsetAt", lookups::offsetAt);
    }

    @Override
    DefaultMQProducer newProducer(Command command) {
        return command.trace ? new DefaultMQProducer(command.name, true, null) : super.newProducer(command);
    }

    @Override
    DefaultMQPushConsumer newConsumer(Command command) {
        return command.trace ? new DefaultMQPushConsumer(command.group, true, null) : super.newConsumer(command);
    }

    @Override
    void configure(Command command, ClientConfig client) {
        super.configure(command, client);
        if (command.brisk) {
            client.setHeartbeatBrokerInterval(BRISK_MILLIS);
            client.setPollNameServerInterval(BRISK_MILLIS);
        }
    }

    @Override
    void subscribe(Command command, DefaultMQPushConsumer consumer) throws Exception {
        if (command.sql) {
            consumer.subscribe(command.topic, MessageSelector.bySql(command.expression));
        } else {
            super.subscribe(command, consumer);
        }
    }

    @Override
    Receipt receipt(SendResult result) {
        Receipt receipt = super.receipt(result);
        receipt.offsetId = result.getOffsetMsgId();
        return receipt;
    }
}
