##! Logs what AMQP 0-9-1 clients do to exchanges and queues.

@load ./operations

module FlowTap;

export {
	const amqp_ports = set(5672/tcp) &redef;
}

redef record connection += { flowtap_amqp: Reader &optional; };

# By class and method. Each has two reserved bytes, then its target's name.
const amqp_operations: table[count, count] of string = {
	[40, 10] = "declare",
	[40, 20] = "delete",
	[40, 30] = "bind",
	[40, 40] = "unbind",
	[50, 10] = "declare",
	[50, 20] = "bind",
	[50, 30] = "purge",
	[50, 40] = "delete",
	[50, 50] = "unbind",
	[60, 20] = "consume",
	[60, 40] = "publish",
	[60, 70] = "get",
};

event zeek_init()
	{
	for ( p in amqp_ports )
		tcp_content_delivery_ports_orig[p] = T;
	}

function short_string(data: string): string
	{
	return data == "" ? "" : data[1:1 + bytestring_to_count(data[0])];
	}

function amqp_method(c: connection, payload: string)
	{
	local class = bytestring_to_count(payload[0:2]);
	local method = bytestring_to_count(payload[2:4]);

	if ( [class, method] !in amqp_operations )
		return;

	local action = amqp_operations[class, method];
	local target = short_string(payload[6:]);
	local detail = "";

	if ( action in set("publish", "bind", "unbind") )
		detail = short_string(payload[7 + |target|:]);

	# The default exchange delivers to the queue that the routing key names.
	log_operation(c, "amqp", action,
	    action == "publish" && target == "" ? detail : target, detail);
	}

event tcp_contents(c: connection, is_orig: bool, seq: count, contents: string)
	{
	if ( ! is_orig || c$id$resp_p !in amqp_ports )
		return;

	if ( ! c?$flowtap_amqp )
		c$flowtap_amqp = Reader();

	local r = c$flowtap_amqp;
	append(r, seq, contents);

	while ( ! r$lost && |r$buffer| >= 8 )
		{
		local kind = r$buffer[0];

		if ( r$buffer[:8] == "AMQP\x00\x00\x09\x01" )
			take(r, 8);
		else if ( kind !in set("\x01", "\x02", "\x03", "\x08") )
			r$lost = T;
		else
			{
			local frame = take(r, 8 + bytestring_to_count(r$buffer[3:7]));

			if ( frame == "" )
				break;

			if ( kind == "\x01" && |frame| >= 15 )
				amqp_method(c, frame[7:]);
			}
		}
	}
