import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.*;
import java.net.http.HttpRequest.*;

/** The default HttpClient, which asks to upgrade to HTTP/2. */
public class Bare {
    static final HttpClient client = HttpClient.newHttpClient();

    public static void main(String[] arguments) throws Exception {
        var rows = "{\"name\": \"java\", \"X\": [[0], [1], [2]], \"y\": [1, 2, 3]}";
        var row = "{\"model\": \"java\", \"X\": [[16777217.25]]}".getBytes();
        post(arguments[0] + "/fit", BodyPublishers.ofString(rows));
        post(arguments[0] + "/predict/batch", BodyPublishers.ofByteArray(new byte[60 << 20]));
        post(arguments[0] + "/predict", BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(row)));
    }

    static void post(String url, BodyPublisher body) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(url)).header("Content-Type", "application/json");
        var reply = client.send(request.POST(body).build(), HttpResponse.BodyHandlers.ofString());
        System.out.println(reply.statusCode() + " " + reply.body());
    }
}
