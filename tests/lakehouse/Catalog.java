import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.net.InetSocketAddress;
import java.util.EnumSet;
import java.util.HashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.FilterHolder;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.http.UriCompliance;
import org.eclipse.jetty.server.HttpConnectionFactory;
import org.eclipse.jetty.server.Server;

/**
 * Iceberg's own REST servlet, over SQLite. Takes DIR PORT WAREHOUSE [KEY=VALUE...], which are the catalog's properties.
 * With the key "bearer", it refuses every token that does not end in that value.
 */
public class Catalog {
    public static void main(String[] arguments) throws Exception {
        var properties = new HashMap<String, String>();
        properties.put("uri", "jdbc:sqlite:" + arguments[0] + "/catalog.db?synchronous=OFF&busy_timeout=30000");
        properties.put("warehouse", arguments[2]);
        properties.put("io-impl", "org.apache.iceberg.io.ResolvingFileIO");
        for (int index = 3; index < arguments.length; index++) {
            String[] pair = arguments[index].split("=", 2);
            properties.put(pair[0], pair[1]);
        }
        var catalog = new JdbcCatalog();
        catalog.setConf(new Configuration());
        catalog.initialize("test", properties);

        var context = new ServletContextHandler();
        context.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
        context.getServletHandler().setDecodeAmbiguousURIs(true);
        if (properties.containsKey("bearer")) {
            context.addFilter(new FilterHolder(login(properties.get("bearer"))), "/*", EnumSet.of(DispatcherType.REQUEST));
        }
        var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[1])));
        // The levels of a namespace are joined by an escape.
        server.getConnectors()[0].getConnectionFactory(HttpConnectionFactory.class)
                .getHttpConfiguration().setUriCompliance(UriCompliance.UNSAFE);
        server.setHandler(context);
        server.start();
        server.join();
    }

    static Filter login(String ending) {
        return (request, response, chain) -> {
            var http = (HttpServletRequest) request;
            String token = http.getHeader("Authorization");
            if (http.getRequestURI().endsWith("/oauth/tokens") || token != null && token.endsWith(ending)) {
                chain.doFilter(request, response);
            } else {
                ((HttpServletResponse) response).setStatus(401);
            }
        };
    }
}
