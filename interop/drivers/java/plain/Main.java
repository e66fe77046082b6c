package interop;

/** Drives rocketmq-client directly. The argument names the newest {@link Api} that its version has. */
public final class Main {
    private Main() {}

    public static void main(String[] args) throws Exception {
        Api api = Class.forName("interop." + args[0]).asSubclass(Api.class).getDeclaredConstructor().newInstance();
        Driver driver = new Driver();
        api.register(driver, new Producers(driver, api));
        driver.serve();
    }
}
