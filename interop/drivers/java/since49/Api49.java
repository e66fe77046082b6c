package interop;

import org.apache.rocketmq.client.ClientConfig;

/** Adds lite pull, request-reply and namespaces. */
class Api49 extends Api44 {
    @Override
    void register(Driver driver, Producers producers) {
        super.register(driver, producers);
        LiteConsumers lite = new LiteConsumers(driver, this);
        driver.on("liteConsumer", lite::start);
        driver.on("poll", lite::poll);
        driver.on("seek", lite::seek);
        driver.on("commit", lite::commit);
        Requests requests = new Requests(producers);
        driver.on("request", requests::request);
        driver.on("reply", requests::reply);
    }

    @Override
    @SuppressWarnings("deprecation") // Its successor is missing from 4.9.
    void configure(Command command, ClientConfig client) {
        super.configure(command, client);
        if (command.namespace != null) {
            client.setNamespace(command.namespace);
        }
    }
}
