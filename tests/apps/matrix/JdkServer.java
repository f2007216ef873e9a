import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;

/** The JDK's HttpServer, without a shutdown hook. See client.mjs for the protocol. */
public class JdkServer {
    static InetSocketAddress getAddress() {
        return new InetSocketAddress("127.0.0.1", Integer.parseInt(System.getenv("APP_PORT")));
    }

    static void writeBody(String path, InputStream input, OutputStream output) throws IOException {
        byte[] body = input.readAllBytes();
        boolean isStream = path.equals("/stream");
        output.write((ProcessHandle.current().pid() + "\n").getBytes());
        for (int index = 0; index < (isStream ? 4 : 1); index++) {
            LockSupport.parkNanos(isStream ? 500_000_000 : 20_000_000);
            output.write(body);
            if (isStream) {
                output.flush();
            }
        }
    }

    public static void main(String[] args) throws IOException {
        HttpServer server = HttpServer.create(getAddress(), 0);
        server.createContext("/", exchange -> {
            exchange.sendResponseHeaders(200, 0);
            writeBody(exchange.getRequestURI().getPath(), exchange.getRequestBody(), exchange.getResponseBody());
            exchange.close();
        });
        // In a new JVM, every concurrent request repeats the linking. Without a bound, a backlog saturates the CPU.
        server.setExecutor(Executors.newFixedThreadPool(8));
        server.start();
    }
}
