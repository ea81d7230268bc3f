"""A shop made of nginx, Django with its admin, MariaDB, RabbitMQ and Celery."""
