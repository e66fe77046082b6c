package interop;

import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** Single POP calls, over a producer's connection. The push consumer gives no such control. */
final class Pops {
    private static final long TIMEOUT_MILLIS = 10_000;
    private static final int ANY_QUEUE = -1;

    private static final class Outcome implements PopCallback, AckCallback {
        private final CompletableFuture<Object> result = new CompletableFuture<>();

        @Override
        public void onSuccess(PopResult popped) {
            result.complete(popped);
        }

        @Override
        public void onSuccess(AckResult acked) {
            result.complete(acked);
        }

        @Override
        public void onException(Throwable failure) {
            result.completeExceptionally(failure);
        }

        List<Incoming> messages() {
            PopResult popped = (PopResult) result.join();
            return Incoming.all(
                    popped.getPopStatus() == PopStatus.FOUND ? popped.getMsgFoundList() : Collections.emptyList());
        }

        /** Only a change of the invisible time yields a handle. */
        String handle() {
            AckResult acked = (AckResult) result.join();
            if (acked.getStatus() != AckStatus.OK) {
                throw new IllegalStateException(acked.toString());
            }
            return acked.getExtraInfo();
        }
    }

    private final Producers producers;

    Pops(Producers producers) {
        this.producers = producers;
    }

    List<Incoming> pop(Command command) throws Exception {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup(command.group);
        header.setTopic(command.topic);
        header.setQueueId(ANY_QUEUE);
        header.setInitMode(ConsumeInitMode.MIN);
        header.setOrder(command.ordered);
        header.setMaxMsgNums(command.limit);
        header.setInvisibleTime(command.invisibleMillis);
        header.setPollTime(command.waitMillis);
        header.setBornTime(System.currentTimeMillis());
        header.setExpType(command.sql ? "SQL92" : "TAG");
        header.setExp(command.expression);
        Outcome outcome = new Outcome();
        api(command).popMessageAsync("broker-a", command.broker, header, command.waitMillis + TIMEOUT_MILLIS, outcome);
        return outcome.messages();
    }

    String ack(Command command) throws Exception {
        String[] parts = ExtraInfoUtil.split(command.handle);
        AckMessageRequestHeader header = new AckMessageRequestHeader();
        header.setConsumerGroup(command.group);
        header.setExtraInfo(command.handle);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, command.topic, command.group));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        Outcome outcome = new Outcome();
        api(command).ackMessageAsync(command.broker, TIMEOUT_MILLIS, outcome, header);
        return outcome.handle();
    }

    String batchAck(Command command) throws Exception {
        Outcome outcome = new Outcome();
        api(command)
                .batchAckMessageAsync(command.broker, TIMEOUT_MILLIS, outcome, command.topic, command.group, command.handles);
        return outcome.handle();
    }

    String changeInvisibleTime(Command command) throws Exception {
        String[] parts = ExtraInfoUtil.split(command.handle);
        ChangeInvisibleTimeRequestHeader header = new ChangeInvisibleTimeRequestHeader();
        header.setInvisibleTime(command.invisibleMillis);
        header.setConsumerGroup(command.group);
        header.setExtraInfo(command.handle);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, command.topic, command.group));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        Outcome outcome = new Outcome();
        api(command).changeInvisibleTimeAsync("broker-a", command.broker, header, TIMEOUT_MILLIS, outcome);
        return outcome.handle();
    }

    private MQClientAPIImpl api(Command command) {
        return Offsets.client(producers, command).getMQClientAPIImpl();
    }
}
