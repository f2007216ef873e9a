import java.io.IOException;
import javax.servlet.http.HttpServletRequest;
import javax.servlet.http.HttpServletResponse;
import org.eclipse.jetty.server.Request;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.handler.AbstractHandler;
import org.eclipse.jetty.server.handler.StatisticsHandler;

/** Embedded Jetty with graceful shutdown. */
public class JettyServer extends AbstractHandler {
    @Override
    public void handle(String path, Request base, HttpServletRequest request, HttpServletResponse response)
            throws IOException {
        base.setHandled(true);
        JdkServer.writeBody(path, request.getInputStream(), response.getOutputStream());
    }

    public static void main(String[] args) throws Exception {
        StatisticsHandler handler = new StatisticsHandler();
        handler.setHandler(new JettyServer());
        Server server = new Server(JdkServer.getAddress());
        server.setHandler(handler);
        server.setStopAtShutdown(true);
        server.start();
    }
}
