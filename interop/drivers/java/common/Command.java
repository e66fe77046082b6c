package interop;

import java.util.List;
import java.util.Map;

/** One line of input. The harness's driver.py says which fields each operation takes. */
final class Command {
    static final class Outgoing {
        String topic;
        String body;
        String tag;
        List<String> keys;
        Map<String, String> properties;
        Integer queue;
    }

    long id;
    String op;
    String name;
    String namesrv;
    String group;
    String instance;
    String namespace;
    boolean trace;
    boolean brisk;
    boolean hasty;

    boolean compress;
    boolean once;
    String mode;
    List<Outgoing> messages;

    String topic;
    String expression;
    String position;
    String timestamp;
    boolean broadcast;
    int batchSize;
    int failures;
    Integer maxReconsumeTimes;
    boolean sql;
    boolean ordered;
    boolean brokerAssigns;

    int queue;
    long offset;
    List<Integer> queues;
    long waitMillis;

    String decision;

    String key;
    long fromMillis;
    long toMillis;

    String broker;
    int limit;
    long invisibleMillis;
    String handle;
    List<String> handles;
}
