import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.common.utils.internals.AppInfoParser;

/** What the programs here share. */
class Check {
    static final String BOOTSTRAP = System.getenv("BOOTSTRAP");

    interface Body {
        void run() throws Exception;
    }

    /** Exits at once on a failure in any thread, since the clients' threads would keep the JVM alive. */
    static void program(String name, Body body) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        body.run();
        System.out.println(name + " " + AppInfoParser.getVersion());
    }

    static Map<String, Object> settings(Map<String, ?> more) {
        var settings = new HashMap<String, Object>(more);
        settings.put("bootstrap.servers", BOOTSTRAP);
        return settings;
    }

    static void equal(Object expected, Object got, String what) {
        if (!Objects.equals(expected, got)) {
            throw new AssertionError(what + ": expected " + expected + ", got " + got);
        }
    }

    static void refused(Class<? extends Exception> expected, Future<?> call) throws Exception {
        try {
            call.get();
            throw new AssertionError("succeeded, in place of " + expected);
        } catch (ExecutionException error) {
            equal(expected, error.getCause().getClass(), "the refusal");
        }
    }

    /** One lock guards all that threads share. */
    static synchronized void change(Runnable change) {
        change.run();
        Check.class.notifyAll();
    }

    static synchronized void waitFor(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + 60_000_000_000L;
        while (!condition.call()) {
            long millis = (deadline - System.nanoTime()) / 1_000_000;
            if (millis <= 0) {
                throw new AssertionError("timed out waiting for " + what);
            }
            Check.class.wait(millis);
        }
    }
}
