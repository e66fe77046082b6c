package interop;

import java.io.IOException;

/** Drives rocketmq-client directly. One source serves every version. */
public final class Main {
    private Main() {}

    public static void main(String[] args) throws IOException {
        Driver driver = new Driver();
        Producers producers = new Producers(driver);
        Consumers consumers = new Consumers(driver);
        driver.on("producer", producers::start);
        driver.on("send", producers::send);
        driver.on("consumer", consumers::start);
        driver.on("pull", consumers::pull);
        driver.serve();
    }
}
