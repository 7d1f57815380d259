import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.CloseOptions.GroupMembershipOperation;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * A counter for each key in Kafka Streams, with one output for each record. It is the peer of
 * src/counter_service.rs, and takes the commands that are described there.
 */
public class Counter {
    private static final String STORE = "counts";

    public static void main(String[] arguments) throws Exception {
        var commands = new BufferedReader(new InputStreamReader(System.in));
        KafkaStreams running = null;
        for (String line; (line = commands.readLine()) != null; ) {
            String[] words = line.split(" ");
            if (words[0].equals("stop")) {
                // By default it stays in its group, and the next start would wait out its session.
                running.close(CloseOptions.groupMembershipOperation(GroupMembershipOperation.LEAVE_GROUP));
            } else {
                running = start(arguments[0], words[1], Integer.parseInt(words[2]));
            }
            System.out.println("done");
        }
        System.exit(0);
    }

    private static KafkaStreams start(String servers, String name, int partitions) throws InterruptedException {
        var firstCalls = new CountDownLatch(partitions);
        // The DSL's count() has a record cache, which would merge outputs. This store has none.
        var store = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore(STORE), Serdes.Bytes(), Serdes.Long());
        var topology = new Topology()
            .addSource("in", Serdes.Bytes().deserializer(), Serdes.ByteArray().deserializer(), name + "-in")
            .addProcessor("count", () -> new Count(firstCalls), "in")
            .addStateStore(store, "count")
            .addSink("out", name + "-out", Serdes.Bytes().serializer(), Serdes.Long().serializer(), "count");

        var settings = new Properties();
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, servers);
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, name);
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        var streams = new KafkaStreams(topology, settings);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
        firstCalls.await();
        return streams;
    }

    /** Streams makes one for each partition. */
    private static class Count implements Processor<Bytes, byte[], Bytes, Long> {
        private final CountDownLatch firstCalls;
        private boolean wasCalled;
        private ProcessorContext<Bytes, Long> context;
        private KeyValueStore<Bytes, Long> counts;

        Count(CountDownLatch firstCalls) {
            this.firstCalls = firstCalls;
        }

        @Override
        public void init(ProcessorContext<Bytes, Long> context) {
            this.context = context;
            counts = context.getStateStore(STORE);
        }

        @Override
        public void process(Record<Bytes, byte[]> record) {
            if (!wasCalled) {
                wasCalled = true;
                firstCalls.countDown();
            }
            Long before = counts.get(record.key());
            Long count = before == null ? 1 : before + 1;
            counts.put(record.key(), count);
            context.forward(record.withValue(count));
        }
    }
}
