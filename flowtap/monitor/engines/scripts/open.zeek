##! Tell the daemon of connections that stay open, which conn.log has only at their end.

# Zeek looks for this name, but does not define it. The timer is its own, so a
# connection that ends sooner runs no script.
@ifndef ( connection_status_update_interval )
const connection_status_update_interval = 15sec &redef;
@endif

module FlowTapOpen;

export {
	redef enum Log::ID += { LOG };

	## The fields have the names and meanings of conn.log's, but for ``ts``.
	type Info: record {
		## The connection's latest packet.
		ts: time &log;
		uid: string &log;
		id: conn_id &log;
		proto: transport_proto &log;
		history: string &log;
		resp_pkts: count &log;
	};

	## The pause between two records of one connection.
	const repeat = 5min &redef;
}

redef record connection += { flowtap_told: time &optional; };

event zeek_init() &priority=5
	{
	Log::create_stream(LOG, Log::Stream($columns=Info, $path="flowtap_open"));
	}

event connection_status_update(c: connection)
	{
	if ( c?$flowtap_told && network_time() - c$flowtap_told < repeat )
		return;

	c$flowtap_told = network_time();
	Log::write(LOG, Info($ts=c$start_time + c$duration, $uid=c$uid, $id=c$id,
	    $proto=get_port_transport_proto(c$id$resp_p), $history=c$history,
	    $resp_pkts=c$resp?$num_pkts ? c$resp$num_pkts : 0));
	}
