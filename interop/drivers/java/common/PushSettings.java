package interop;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Applies a command's options to a push consumer of any version. */
final class PushSettings {
    private PushSettings() {}

    static void apply(Command command, DefaultMQPushConsumer consumer) {
        consumer.setInstanceName(command.instance);
        consumer.setConsumeFromWhere(ConsumeFromWhere.valueOf("CONSUME_FROM_" + command.position));
        consumer.setConsumeMessageBatchMaxSize(command.batchSize);
        // One thread keeps each queue in order, so a later message proves that an earlier one was skipped.
        consumer.setConsumeThreadMin(1);
        consumer.setConsumeThreadMax(1);
        if (command.timestamp != null) {
            consumer.setConsumeTimestamp(command.timestamp);
        }
        if (command.broadcast) {
            // The enum is not named because 5.x moved it to another package.
            consumer.setMessageModel(Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
        }
        if (command.maxReconsumeTimes != null) {
            try {
                consumer.getClass()
                        .getMethod("setMaxReconsumeTimes", int.class)
                        .invoke(consumer, command.maxReconsumeTimes);
            } catch (ReflectiveOperationException absent) {
                throw new UnsupportedOperationException("this client has no retry limit of its own", absent);
            }
        }
    }
}
