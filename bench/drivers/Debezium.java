import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.DebeziumEngine.RecordCommitter;
import io.debezium.engine.RecordChangeEvent;
import io.debezium.engine.format.ChangeEventFormat;
import java.io.FileReader;
import java.io.IOException;
import java.net.Socket;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import org.apache.http.HttpException;
import org.apache.http.entity.ByteArrayEntity;
import org.apache.http.impl.DefaultBHttpClientConnection;
import org.apache.http.message.BasicHttpEntityEnclosingRequest;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Debezium's engine with the quickest sink found that keeps each key's order: no transform, no converter, and
 * HttpCore's bare connections side by side. Arguments: the file of the engine's properties, and the URL.
 */
public final class Debezium implements DebeziumEngine.ChangeConsumer<RecordChangeEvent<SourceRecord>> {
    private static final int CONNECTIONS = 16;
    private static final int BUFFER = 8192;

    private final URI url;
    private final List<DefaultBHttpClientConnection> connections = new ArrayList<>();
    private final Executor threads = Executors.newFixedThreadPool(CONNECTIONS);

    private Debezium(URI url) throws IOException {
        this.url = url;
        while (connections.size() < CONNECTIONS) {
            var socket = new Socket(url.getHost(), url.getPort());
            socket.setTcpNoDelay(true);
            // With the size of a fragment given too, a request is one write.
            var connection = new DefaultBHttpClientConnection(BUFFER, BUFFER, null, null, null, null, null, null, null);
            connection.bind(socket);
            connections.add(connection);
        }
    }

    public static void main(String[] arguments) throws IOException {
        var properties = new Properties();
        try (var file = new FileReader(arguments[0])) {
            properties.load(file);
        }
        DebeziumEngine.CompletionCallback onEnd = (isClean, message, cause) -> {
            new Exception(message, cause).printStackTrace();
            Runtime.getRuntime().halt(isClean ? 0 : 1);
        };
        var sink = new Debezium(URI.create(arguments[1]));
        DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
            .using(properties).using(onEnd).notifying(sink).build().run();
    }

    @Override
    public void handleBatch(List<RecordChangeEvent<SourceRecord>> batch,
            RecordCommitter<RecordChangeEvent<SourceRecord>> committer) throws InterruptedException {
        var shares = connections.stream().map(connection -> new ArrayList<String>()).toList();
        for (var change : batch) {
            if (change.record().value() instanceof Struct envelope && envelope.schema().field("after") != null) {
                var row = envelope.getStruct("after");
                shares.get(Math.floorMod(row.get("aggregateid").hashCode(), CONNECTIONS)).add(row.getString("payload"));
            }
        }
        var sending = new ArrayList<CompletableFuture<Void>>();
        for (int n = 0; n < CONNECTIONS; n++) {
            var share = shares.get(n);
            var connection = connections.get(n);
            if (!share.isEmpty()) {
                sending.add(CompletableFuture.runAsync(() -> share.forEach(body -> send(connection, body)), threads));
            }
        }
        sending.forEach(CompletableFuture::join);
        for (var change : batch) {
            committer.markProcessed(change);
        }
        committer.markBatchFinished();
    }

    private void send(DefaultBHttpClientConnection connection, String json) {
        var body = new ByteArrayEntity(json.getBytes(StandardCharsets.UTF_8));
        var post = new BasicHttpEntityEnclosingRequest("POST", url.getPath());
        post.setEntity(body);
        post.addHeader("host", url.getAuthority());
        post.addHeader("content-type", "application/json");
        post.addHeader("content-length", String.valueOf(body.getContentLength()));
        try {
            connection.sendRequestHeader(post);
            connection.sendRequestEntity(post);
            connection.flush();
            var answer = connection.receiveResponseHeader().getStatusLine();
            if (answer.getStatusCode() != 204) {
                throw new IOException(answer.toString());
            }
        } catch (IOException | HttpException error) {
            throw new CompletionException(error);
        }
    }
}
