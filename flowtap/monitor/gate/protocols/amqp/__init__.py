"""Decode AMQP 0-9-1 into the operations and deliveries that rules are about."""
