import java.nio.ByteBuffer;
import java.util.*;
import java.util.zip.CRC32C;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.*;

/** A batch of records to produce. Each side gets it with its own id for the producer. */
final class Batch {
    /** Records' own times are counted from this, and none is near enough to the present to pass for a broker's. */
    static final long AN_HOUR_AGO = System.currentTimeMillis() - 3_600_000;

    enum Damage {
        NONE, CHECKSUM, CUT_SHORT, COUNT, LAST_OFFSET, BASE_OFFSET, CONTROL, MAGIC, OLD_MAGIC, DOUBLED, NO_BYTES
    }

    // Where a batch's header has these.
    private static final int MAGIC = 16, CHECKSUM = 17, ATTRIBUTES = 21, LAST_OFFSET = 23, COUNT = 57;

    final List<SimpleRecord> records;
    String codec;
    Object producer = -1L;
    long epoch = -1;
    int sequence = -1;
    boolean isTransactional;
    Damage damage = Damage.NONE;

    /** Small records, all with keys. */
    Batch(Trial trial) {
        codec = trial.oneOf("none", "none", "gzip", "snappy", "lz4");
        records = new ArrayList<>(trial.several(3, n -> {
            var value = trial.oneOf(null, "", "value " + trial.below(1000), "value " + trial.below(1000));
            var headers = trial.oneIn(3) ? trial.several(3, unused -> header(trial)) : List.<Header>of();
            var key = trial.oneOf("", "a", "b", "key " + trial.below(1000));
            return new SimpleRecord(anyTime(trial), bytes(key), bytes(value), headers.toArray(Header[]::new));
        }));
    }

    Batch(String codec, List<SimpleRecord> records) {
        this.codec = codec;
        this.records = records;
    }

    static long anyTime(Trial trial) {
        return AN_HOUR_AGO + 1000 * trial.below(20);
    }

    private static Header header(Trial trial) {
        return new RecordHeader(trial.oneOf("h", "", "é"), bytes(trial.oneOf(null, "", "x")));
    }

    static byte[] bytes(String text) {
        return text == null ? null : text.getBytes();
    }

    Batch from(Object producer, long epoch, int sequence) {
        this.producer = producer;
        this.epoch = epoch;
        this.sequence = sequence;
        return this;
    }

    MemoryRecords write(Ids ids) {
        var builder = new MemoryRecordsBuilder(ByteBuffer.allocate(1024), RecordBatch.MAGIC_VALUE_V2,
                Compression.of(codec).build(), TimestampType.CREATE_TIME, 0, -1, (Long) ids.valueOf(producer),
                (short) epoch, sequence, isTransactional, false, -1, Integer.MAX_VALUE);
        records.forEach(builder::append);
        return MemoryRecords.readableRecords(damaged(builder.build().buffer()));
    }

    private ByteBuffer damaged(ByteBuffer bytes) {
        return switch (damage) {
            case NONE -> bytes;
            case CHECKSUM -> bytes.putInt(CHECKSUM, ~bytes.getInt(CHECKSUM));
            case CUT_SHORT -> bytes.limit(bytes.limit() - 1);
            case COUNT -> signed(bytes.putInt(COUNT, records.size() + 1));
            case LAST_OFFSET -> signed(bytes.putInt(LAST_OFFSET, records.size()));
            case BASE_OFFSET -> bytes.putLong(0, 5);
            case CONTROL -> signed(bytes.putShort(ATTRIBUTES, (short) (bytes.getShort(ATTRIBUTES) | 0x20)));
            case MAGIC -> bytes.put(MAGIC, (byte) 3);
            case OLD_MAGIC -> bytes.put(MAGIC, (byte) 1);
            case DOUBLED -> ByteBuffer.allocate(2 * bytes.limit()).put(bytes.duplicate()).put(bytes).flip();
            case NO_BYTES -> bytes.limit(0);
        };
    }

    private static ByteBuffer signed(ByteBuffer bytes) {
        var checksum = new CRC32C();
        checksum.update(bytes.duplicate().position(ATTRIBUTES));
        return bytes.putInt(CHECKSUM, (int) checksum.getValue());
    }

    @Override
    public String toString() {
        var from = producer.equals(-1L) ? "" : ", from %s epoch %d sequence %d".formatted(producer, epoch, sequence);
        return "(" + records.size() + " records, " + codec + from + (isTransactional ? ", transactional)" : ")");
    }
}
