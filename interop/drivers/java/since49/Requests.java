package interop;

import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;

/** Both ends of request-reply. */
final class Requests {
    private final Producers producers;

    Requests(Producers producers) {
        this.producers = producers;
    }

    String request(Command command) throws Exception {
        Message request = Producers.message(command.messages.get(0));
        return new String(producers.named(command).request(request, command.waitMillis).getBody(), StandardCharsets.UTF_8);
    }

    /** The command's message has the request's properties and the reply's body. */
    Object reply(Command command) throws Exception {
        Message request = Producers.message(command.messages.get(0));
        producers.named(command).send(MessageUtil.createReplyMessage(request, request.getBody()));
        return null;
    }
}
