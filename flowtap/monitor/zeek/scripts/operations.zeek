##! Writes flowtap_operations.log: a line for each request, whatever its protocol.

@load base/protocols/http

module FlowTap;

export {
	redef enum Log::ID += { LOG };

	global log_policy: Log::PolicyHook;

	type Info: record {
		ts: time &log;
		uid: string &log;
		id: conn_id &log;
		## ``http``, ``mysql`` or ``amqp``.
		protocol: string &log;
		## A method; ``query``, ``prepare``, ``execute`` or ``use``; an AMQP operation.
		action: string &log;
		## A path; a statement or database; an exchange or queue.
		target: string &log;
		## A routing key, or the exchange of a binding.
		detail: string &log &optional;
	};

	## Longer targets are cut.
	const max_target = 4096 &redef;

	global log_operation: function(c: connection, protocol: string,
	    action: string, target: string, detail: string &default="");

	## The start of each message of a TCP stream, without keeping long ones.
	type Reader: record {
		buffer: string &default="";
		skip: count &default=0;
		next_seq: count &default=1;
		## After a gap, or if it is another protocol.
		lost: bool &default=F;
	};

	global append: function(r: Reader, seq: count, data: string);

	## Removes a message and returns its start, or "" if too little has come.
	global take: function(r: Reader, length: count): string;
}

event zeek_init() &priority=5
	{
	Log::create_stream(LOG, [$columns=Info, $path="flowtap_operations",
	    $policy=log_policy]);
	}

function log_operation(c: connection, protocol: string, action: string,
    target: string, detail: string)
	{
	local info = Info($ts=network_time(), $uid=c$uid, $id=c$id,
	    $protocol=protocol, $action=action, $target=target[:max_target]);

	if ( detail != "" )
		info$detail = detail;

	Log::write(LOG, info);
	}

function append(r: Reader, seq: count, data: string)
	{
	if ( seq != r$next_seq )
		r$lost = T;

	if ( r$lost )
		{
		r$buffer = "";
		return;
		}

	local skipped = r$skip < |data| ? r$skip : |data|;
	r$next_seq += |data|;
	r$skip -= skipped;
	r$buffer += data[skipped:];
	}

function take(r: Reader, length: count): string
	{
	# With room for any header.
	local wanted = length < max_target + 1024 ? length : max_target + 1024;

	if ( |r$buffer| < wanted )
		return "";

	local start = r$buffer[:wanted];

	if ( length > |r$buffer| )
		r$skip = length - |r$buffer|;

	r$buffer = r$buffer[length:];
	return start;
	}

event http_request(c: connection, method: string, original_URI: string,
    unescaped_URI: string, version: string)
	{
	log_operation(c, "http", method, split_string1(original_URI, /\?/)[0]);
	}
