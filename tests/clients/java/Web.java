import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.charset.StandardCharsets;
import okhttp3.MediaType;
import okhttp3.MultipartBody;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.RequestBody;
import org.apache.hc.client5.http.entity.mime.MultipartEntityBuilder;
import org.apache.hc.client5.http.impl.classic.BasicHttpClientResponseHandler;
import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.apache.hc.core5.http.ContentType;
import org.apache.hc.core5.http.io.entity.InputStreamEntity;
import org.apache.hc.core5.http.io.support.ClassicRequestBuilder;

/** HTTP clients. The JDK's offers to upgrade to HTTP/2, and Apache's to TLS. */
class Web {
    static final String PHOTO = "image/png";

    interface Client {
        String call(String method, String url, String type, byte[] body) throws Exception;
    }

    static void journey(Client client) throws Exception {
        var base = "http://" + Main.host;
        if (Main.steal) {
            System.out.println(client.call("GET", base + "/admin/passwords", null, null));
            return;
        }
        var form = "q=" + URLEncoder.encode("café au lait; 50% / off", StandardCharsets.UTF_8);
        var text = "a line of text\n".repeat(200_000);
        var file = base + "/files/a.txt";
        client.call("GET", base + "/items?" + form, null, null);
        client.call("GET", base + "/items/caf%C3%A9%20noir", null, null);
        client.call("HEAD", base + "/items/7", null, null);
        client.call("GET", base + "/catalog", null, null);
        client.call("POST", base + "/orders", "application/json", "{\"id\": 7}".getBytes());
        client.call("POST", base + "/login", "application/x-www-form-urlencoded", form.getBytes());
        client.call("POST", base + "/photos", PHOTO, Databases.PHOTO);
        client.call("PUT", file, "text/plain", text.getBytes());
        Main.expect(client.call("GET", file, null, null).equals(text), "the file");
        client.call("DELETE", file, null, null);
    }

    static void withJdk() throws Exception {
        var client = HttpClient.newHttpClient();
        journey((method, url, type, body) -> {
            var request = HttpRequest.newBuilder(URI.create(url));
            if (body == null) {
                request.method(method, BodyPublishers.noBody());
            } else {
                request.header("Content-Type", type).method(
                    method, BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(body)));
            }
            var response = client.send(request.build(), BodyHandlers.ofString());
            Main.expect(response.statusCode() < 400, response.statusCode());
            return response.body();
        });
    }

    static void withApache() throws Exception {
        try (var client = HttpClients.createDefault()) {
            journey((method, url, type, body) -> {
                var request = ClassicRequestBuilder.create(method).setUri(url);
                if (PHOTO.equals(type)) {
                    request.setEntity(MultipartEntityBuilder.create()
                        .addTextBody("user", "alice")
                        .addBinaryBody("photo", body, ContentType.IMAGE_PNG, "café.png")
                        .build());
                } else if (body != null) {
                    var stream = new ByteArrayInputStream(body);
                    request.setEntity(new InputStreamEntity(stream, ContentType.create(type)));
                }
                return client.execute(request.build(), new BasicHttpClientResponseHandler());
            });
        }
    }

    static void withOkHttp() throws Exception {
        var client = new OkHttpClient();
        journey((method, url, type, body) -> {
            var content = body == null ? null : RequestBody.create(body, MediaType.get(type));
            if (PHOTO.equals(type)) {
                content = new MultipartBody.Builder()
                    .setType(MultipartBody.FORM)
                    .addFormDataPart("user", "alice")
                    .addFormDataPart("photo", "café.png", content)
                    .build();
            }
            var request = new Request.Builder().url(url).method(method, content).build();
            try (var response = client.newCall(request).execute()) {
                Main.expect(response.isSuccessful(), response.code());
                return response.body().string();
            }
        });
    }
}
