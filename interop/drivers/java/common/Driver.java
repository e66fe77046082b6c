package interop;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The command loop. Each kind of client registers its operations and calls {@link #serve}. */
final class Driver {
    interface Operation {
        Object run(Command command) throws Exception;
    }

    private final Gson gson = new Gson();
    private final Map<String, Operation> operations = new ConcurrentHashMap<>();
    private final Map<String, Runnable> shutdowns = new ConcurrentHashMap<>();
    private final PrintStream events;

    Driver() throws IOException {
        events = new PrintStream(System.out, true, "UTF-8");
        // Libraries log to standard output, which belongs to the harness.
        System.setOut(System.err);
        on("stop", command -> {
            shutdowns.remove(command.name).run();
            return null;
        });
    }

    void on(String op, Operation operation) {
        operations.put(op, operation);
    }

    /** Records how to stop the producer or consumer that a command has started. */
    Object started(Command command, Runnable shutdown) {
        shutdowns.put(command.name, shutdown);
        return null;
    }

    void emit(String kind, Object value) {
        JsonObject event = new JsonObject();
        event.add(kind, gson.toJsonTree(value));
        events.println(event);
    }

    void serve() throws IOException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Command command = gson.fromJson(line, Command.class);
            new Thread(() -> answer(command)).start();
        }
        shutdowns.values().forEach(Runnable::run);
        System.exit(0);
    }

    private void answer(Command command) {
        JsonObject reply = new JsonObject();
        reply.addProperty("id", command.id);
        try {
            reply.add("result", gson.toJsonTree(operations.get(command.op).run(command)));
        } catch (Exception | LinkageError failure) {
            failure.printStackTrace();
            // The broker's own code and remark are usually in a cause.
            StringBuilder text = new StringBuilder();
            for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
                text.append(cause).append('\n');
            }
            reply.addProperty("error", text.toString());
        }
        emit("reply", reply);
    }
}
