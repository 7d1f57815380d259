import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.nio.ByteBuffer;
import java.util.*;
import java.util.function.BiFunction;
import org.apache.kafka.common.protocol.*;
import org.apache.kafka.common.protocol.types.*;
import org.apache.kafka.common.requests.*;
import org.apache.kafka.common.utils.Utils;

/** Turns {@link Fields} into bytes and back, by Kafka's own schemas. Bytes within them are Latin-1 text. */
final class Codec {
    /** `resolve` has the last word on each named value. What the version lacks is left out. */
    static byte[] write(Request request, int correlation, BiFunction<String, Object, Object> resolve) {
        var header = new RequestHeader(request.api(), (short) request.version(), "differential", correlation);
        var schema = request.api().messageType.requestSchemas()[request.version()];
        var body = (Struct) toWire(schema, "", request.fields(), resolve);
        var frame = ByteBuffer.allocate(4 + header.size() + body.sizeOf());
        frame.putInt(frame.capacity() - 4);
        frame.put(MessageUtil.toByteBufferAccessor(header.data(), header.headerVersion()).buffer());
        body.writeTo(frame);
        return frame.array();
    }

    private static Object toWire(Type type, String name, Object given, BiFunction<String, Object, Object> resolve) {
        var value = resolve.apply(name, given);
        if (value instanceof Fields fields) {
            var struct = new Struct((Schema) type);
            for (var field : struct.schema().fields()) {
                var def = field.def;
                if (def.type instanceof TaggedFields) {
                    struct.set(field, new TreeMap<>());
                } else if (fields.has(def.name)) {
                    struct.set(field, toWire(def.type, def.name, fields.get(def.name), resolve));
                } else {
                    throw new IllegalArgumentException("no " + def.name + " in " + fields);
                }
            }
            return struct;
        }
        if (value instanceof List<?> items) {
            var itemType = type.arrayElementType().orElseThrow();
            return items.stream().map(item -> toWire(itemType, "", item, resolve)).toArray();
        }
        if (value instanceof String text && (type == Type.BYTES || type == Type.COMPACT_BYTES)) {
            return ByteBuffer.wrap(text.getBytes(ISO_8859_1));
        }
        if (value instanceof Number number) {
            if (type == Type.INT8) return number.byteValue();
            if (type == Type.INT16) return number.shortValue();
            if (type == Type.INT32) return number.intValue();
            return number.longValue();
        }
        return value;
    }

    static Fields read(Request request, int correlation, byte[] frame) {
        var buffer = ByteBuffer.wrap(frame);
        var header = ResponseHeader.parse(buffer, request.api().responseHeaderVersion((short) request.version()));
        var answer = fromWire(request.api().messageType.responseSchemas()[request.version()].read(buffer));
        if (header.correlationId() != correlation || buffer.hasRemaining()) {
            throw new SchemaException("a wrong correlation id, or bytes left over");
        }
        return (Fields) answer;
    }

    private static Object fromWire(Object value) {
        if (value instanceof Struct struct) {
            var fields = new Fields();
            for (var field : struct.schema().fields()) {
                var inner = struct.get(field);
                if (field.def.type instanceof TaggedFields tags) {
                    ((Map<?, ?>) inner).forEach((tag, it) -> fields.with(tags.fields().get(tag).name, fromWire(it)));
                } else if (Fields.isErrorCode(field.def.name)) {
                    fields.with(field.def.name, Errors.forCode((Short) inner).name());
                } else {
                    fields.with(field.def.name, fromWire(inner));
                }
            }
            return fields;
        }
        if (value instanceof Object[] items) return Arrays.stream(items).map(Codec::fromWire).toList();
        if (value instanceof ByteBuffer bytes) return text(bytes);
        if (value instanceof Number number) return number.longValue();
        return value;
    }

    static String text(ByteBuffer bytes) {
        return bytes == null ? null : new String(Utils.toArray(bytes), ISO_8859_1);
    }
}
