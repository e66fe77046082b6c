package interop;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.boot.Banner;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Configuration;

/** Runs each producer and consumer as a Spring Boot application of its own. */
final class Applications {
    @Configuration
    @EnableAutoConfiguration
    static class AutoConfigured {}

    private final Driver driver;
    private final Map<String, ConfigurableApplicationContext> running = new ConcurrentHashMap<>();

    Applications(Driver driver) {
        this.driver = driver;
    }

    /** The beans may ask for the command and its {@link Inbox}. */
    Object start(Command command, String[] properties, Class<?>... beans) {
        ConfigurableApplicationContext context = new SpringApplicationBuilder(AutoConfigured.class)
                .sources(beans)
                .web(WebApplicationType.NONE)
                .bannerMode(Banner.Mode.OFF)
                .properties(properties)
                .properties("spring.jmx.enabled=false")
                .initializers(starting -> {
                    starting.getBeanFactory().registerSingleton("command", command);
                    starting.getBeanFactory().registerSingleton("inbox", new Inbox(driver, command));
                })
                .run();
        running.put(command.name, context);
        return driver.started(command, context::close);
    }

    <T> T bean(Command command, Class<T> type) {
        return running.get(command.name).getBean(type);
    }

    static Map<String, Object> headers(Command.Outgoing outgoing) {
        Map<String, Object> headers = new HashMap<>(outgoing.properties);
        if (!outgoing.keys.isEmpty()) {
            headers.put("KEYS", String.join(" ", outgoing.keys));
        }
        return headers;
    }
}
