// AMQP clients.
import assert from "node:assert";

import { connect } from "amqplib";

const LARGE = Buffer.alloc(512000, "message");

export async function amqplib(host, steal) {
  const connection = await connect(`amqp://${host}`);
  const channel = await connection.createConfirmChannel();
  if (steal) return console.log(`${(await channel.get("passwords", { noAck: true })).content}`);
  await channel.assertExchange("sales", "topic");
  await channel.assertQueue("jobs");
  await channel.bindQueue("jobs", "sales", "order.#");
  const { queue: replyTo } = await channel.assertQueue("", { exclusive: true });
  await channel.prefetch(10);
  const headers = { user: "alice", tries: 3, share: 0.5, tags: ["a", null], at: { b: true } };
  for (let n = 0; n < 20; n++) channel.publish("sales", "order.new", LARGE, { headers, replyTo });
  await channel.waitForConfirms();
  channel.nack(await channel.get("jobs"));
  let left = 20;
  const last = await new Promise((resolve) =>
    channel.consume("jobs", (message) => {
      assert(message.content.equals(LARGE));
      channel.sendToQueue(message.properties.replyTo, Buffer.from("ok"));
      channel.ack(message);
      if (--left === 0) resolve(message);
    }),
  );
  await channel.cancel(last.fields.consumerTag);
  channel.sendToQueue("jobs", Buffer.from("done"));
  await channel.waitForConfirms();
  assert.equal((await channel.get(replyTo, { noAck: true })).content, "ok");
  await connection.close();
}
