import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.ConnectionFactory;
import java.math.BigDecimal;
import java.util.Arrays;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;

/** AMQP clients. */
class Queues {
    static void withClient() throws Exception {
        var factory = new ConnectionFactory();
        factory.setHost(Main.host);
        try (var connection = factory.newConnection()) {
            var channel = connection.createChannel();
            if (Main.steal) {
                System.out.println(new String(channel.basicGet("passwords", true).getBody()));
                return;
            }
            channel.exchangeDeclare("sales", "topic", true);
            channel.queueDeclare("jobs", true, false, false, null);
            channel.queueBind("jobs", "sales", "order.#");
            var replies = channel.queueDeclare().getQueue();
            channel.confirmSelect();
            channel.basicQos(10);
            var large = "message\n".repeat(64_000).getBytes();
            var properties = new AMQP.BasicProperties.Builder()
                .headers(Map.of("at", new Date(), "price", BigDecimal.TEN, "tags", List.of(1L, 0.5f)))
                .replyTo(replies)
                .build();
            for (int n = 0; n < 20; n++) channel.basicPublish("sales", "order.new", properties, large);
            channel.waitForConfirmsOrDie();
            channel.basicReject(channel.basicGet("jobs", false).getEnvelope().getDeliveryTag(), true);
            var left = new CountDownLatch(20);
            var consumer = channel.basicConsume("jobs", (tag, job) -> {
                Main.expect(Arrays.equals(job.getBody(), large), "the message");
                channel.basicPublish("", job.getProperties().getReplyTo(), null, "ok".getBytes());
                channel.basicAck(job.getEnvelope().getDeliveryTag(), false);
                left.countDown();
            }, tag -> {});
            left.await();
            channel.basicCancel(consumer);
            channel.basicPublish("", "jobs", null, "done".getBytes());
            channel.waitForConfirmsOrDie();
            Main.expect(new String(channel.basicGet(replies, true).getBody()).equals("ok"), "the reply");
        }
    }
}
