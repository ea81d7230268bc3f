@load ./drop
@load ./operations
@load ./mysql
@load ./amqp
@load ./rules
