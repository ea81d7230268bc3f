package main

import (
	"bytes"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func withAMQP(host string, steal bool) {
	connection := must(amqp.Dial("amqp://" + host))
	defer connection.Close()
	channel := must(connection.Channel())
	get := func(queue string, acknowledge bool) amqp.Delivery {
		message, found, err := channel.Get(queue, acknowledge)
		check(err)
		expect(found)
		return message
	}
	publish := func(exchange, key string, message amqp.Publishing) {
		sent := must(channel.PublishWithDeferredConfirm(exchange, key, false, false, message))
		expect(sent.Wait())
	}
	if steal {
		fmt.Println(string(get("passwords", true).Body))
		return
	}
	check(channel.ExchangeDeclare("sales", "topic", true, false, false, false, nil))
	must(channel.QueueDeclare("jobs", true, false, false, false, nil))
	check(channel.QueueBind("jobs", "order.#", "sales", false, nil))
	replies := must(channel.QueueDeclare("", false, false, true, false, nil)).Name
	check(channel.Confirm(false))
	check(channel.Qos(10, 0, false))
	large := bytes.Repeat(photo, 10)
	headers := amqp.Table{"user": "alice", "tries": int16(3), "at": time.Now(), "raw": photo[:9]}
	for range 20 {
		publish("sales", "order.new", amqp.Publishing{Headers: headers, ReplyTo: replies, Body: large})
	}
	check(get("jobs", false).Nack(false, true))
	jobs := must(channel.Consume("jobs", "worker", false, false, false, false, nil))
	for range 20 {
		job := <-jobs
		expect(bytes.Equal(job.Body, large))
		publish("", job.ReplyTo, amqp.Publishing{Body: []byte("ok")})
		check(job.Ack(false))
	}
	check(channel.Cancel("worker", false))
	expect(string(get(replies, true).Body) == "ok")
	publish("", "jobs", amqp.Publishing{Body: []byte("done")})
}
