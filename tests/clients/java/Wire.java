import java.io.*;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.Map;
import org.apache.kafka.common.protocol.*;
import org.apache.kafka.common.protocol.types.*;
import org.apache.kafka.common.requests.*;

/** A connection on which only Kafka's own definitions write and read. */
class Wire implements AutoCloseable {
    static final String HOST = Check.BOOTSTRAP.split(":")[0];
    static final int PORT = Integer.parseInt(Check.BOOTSTRAP.split(":")[1]);

    private final Socket socket = new Socket(HOST, PORT);
    private int correlation;

    Wire() throws IOException {
        socket.setSoTimeout(30_000);
        socket.setTcpNoDelay(true);
    }

    /** `values` replace those of {@link Sample}. */
    Struct call(ApiKeys key, int version, Map<String, ?> values) throws IOException {
        var header = new RequestHeader(key, (short) version, "schemas", ++correlation);
        var request = new Sample(values).struct(key.messageType.requestSchemas()[version], "", 0);
        var frame = ByteBuffer.allocate(4 + header.size() + request.sizeOf());
        frame.putInt(frame.capacity() - 4).put(bytesOf(header.data(), header.headerVersion()));
        request.writeTo(frame);
        socket.getOutputStream().write(frame.array());

        var in = new DataInputStream(socket.getInputStream());
        var response = ByteBuffer.allocate(in.readInt());
        in.readFully(response.array());
        var responseHeader = ResponseHeader.parse(response, key.responseHeaderVersion((short) version));
        Check.equal(correlation, responseHeader.correlationId(), "the correlation id");
        return parse(key, (short) version, response.slice());
    }

    private static Struct parse(ApiKeys key, short version, ByteBuffer body) {
        // The generated class is the stricter about nulls and tags, and the schema gives fields by name.
        var message = key.messageType.newResponse();
        var rest = body.duplicate();
        message.read(new ByteBufferAccessor(rest), version);
        Check.equal(0, rest.remaining(), "bytes left over");
        Check.equal(body, bytesOf(message, version), "the bytes that Kafka would have written");
        return key.messageType.responseSchemas()[version].read(body);
    }

    private static ByteBuffer bytesOf(Message message, short version) {
        return MessageUtil.toByteBufferAccessor(message, version).buffer();
    }

    @Override
    public void close() throws IOException {
        socket.close();
    }
}
