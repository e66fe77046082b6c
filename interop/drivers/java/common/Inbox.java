package interop;

import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The application behind a consumer: it reports every delivery and fails as often as it was told to. */
final class Inbox {
    private final Driver driver;
    private final Command subscription;
    private final Map<String, Integer> attempts = new HashMap<>();

    Inbox(Driver driver, Command subscription) {
        this.driver = driver;
        this.subscription = subscription;
    }

    /** Returns whether the application handled the batch. */
    synchronized boolean accept(List<Incoming> batch) {
        Map<String, Object> delivery = new HashMap<>();
        delivery.put("consumer", subscription.name);
        delivery.put("messages", batch);
        driver.emit("delivery", delivery);
        return attempts.merge(batch.get(0).body, 1, Integer::sum) > subscription.failures;
    }

    /** For frameworks, whose listeners fail by throwing. */
    void acceptOrThrow(Incoming message) {
        if (!accept(Collections.singletonList(message))) {
            throw new IllegalStateException("the scenario asked for this failure");
        }
    }
}
