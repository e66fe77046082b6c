package interop;

import java.util.Collections;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Transactional producers, which report each of the broker's checks as a delivery. */
final class Transactions {
    private final Driver driver;
    private final Producers producers;

    Transactions(Driver driver, Producers producers) {
        this.driver = driver;
        this.producers = producers;
    }

    Object start(Command command) throws Exception {
        Inbox checks = new Inbox(driver, command);
        TransactionMQProducer producer = new TransactionMQProducer(command.group);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object decision) {
                return (LocalTransactionState) decision;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                checks.accept(Collections.singletonList(Incoming.of(message)));
                return decision(command);
            }
        });
        return producers.start(command, producer);
    }

    Receipt send(Command command) throws Exception {
        Message message = Producers.message(command.messages.get(0));
        return new Receipt(producers.named(command).sendMessageInTransaction(message, decision(command)));
    }

    private static LocalTransactionState decision(Command command) {
        switch (command.decision) {
            case "commit":
                return LocalTransactionState.COMMIT_MESSAGE;
            case "rollback":
                return LocalTransactionState.ROLLBACK_MESSAGE;
            default:
                return LocalTransactionState.UNKNOW;
        }
    }
}
