import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.*;
import java.net.*;
import java.util.function.BiFunction;
import org.apache.kafka.common.protocol.types.SchemaException;

/** A socket to one broker. On it, {@link Trial#OWN} becomes a prefix of the same length that nobody else uses. */
final class Connection implements AutoCloseable {
    private final Socket socket = new Socket();
    private final String prefix;
    private int correlation;

    Connection(String address, String prefix) {
        this.prefix = prefix;
        int colon = address.lastIndexOf(':');
        try {
            socket.connect(
                    new InetSocketAddress(address.substring(0, colon), Integer.parseInt(address.substring(colon + 1))));
            socket.setSoTimeout((int) Side.PATIENCE.toMillis());
            socket.setTcpNoDelay(true);
        } catch (IOException error) {
            throw new UncheckedIOException("cannot reach " + address, error);
        }
    }

    void send(Request request, BiFunction<String, Object, Object> resolve) {
        try {
            socket.getOutputStream().write(replace(Codec.write(request, ++correlation, resolve), Trial.OWN, prefix));
        } catch (IOException closed) {
            // The read that follows reports it.
            close();
        }
    }

    /** Where no answer comes, the reason stands in for its error code, and the connection is closed. */
    Fields receive(Request request) {
        try {
            var in = new DataInputStream(socket.getInputStream());
            var frame = new byte[in.readInt()];
            in.readFully(frame);
            return Codec.read(request, correlation, replace(frame, prefix, Trial.OWN));
        } catch (SocketTimeoutException silence) {
            return failed("no answer");
        } catch (IOException closed) {
            return failed("connection closed");
        } catch (SchemaException error) {
            return failed("malformed: " + error.getMessage());
        }
    }

    private Fields failed(String reason) {
        close();
        return Fields.of("error_code", reason);
    }

    boolean hasAnswer() {
        try {
            return socket.getInputStream().available() > 0;
        } catch (IOException closed) {
            return true;
        }
    }

    boolean isClosed() {
        return socket.isClosed();
    }

    private static byte[] replace(byte[] bytes, String from, String to) {
        return new String(bytes, ISO_8859_1).replace(from, to).getBytes(ISO_8859_1);
    }

    @Override
    public void close() {
        try {
            socket.close();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
