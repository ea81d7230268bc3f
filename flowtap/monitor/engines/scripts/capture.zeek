##! Capture for a passive monitor, and keep the daemon told that Zeek is working.

module FlowTapCapture;

# Copies are made before an offloaded checksum is filled in.
redef ignore_checksums = T;
redef AF_Packet::checksum_validation_mode = AF_Packet::CHECKSUM_OFF;
redef AF_Packet::enable_fanout = F;

# The daemon keeps a fragment's id reserved for a little longer than this.
redef frag_timeout = 30sec;

global last_beat = double_to_time(0);

function beat()
	{
	if ( current_time() - last_beat < 400msec )
		return;

	last_beat = current_time();
	local stats = get_net_stats();
	local out = open("status.new");
	print out, to_json([$packets=stats$pkts_recvd + stats$pkts_dropped, $drops=stats$pkts_dropped]);
	close(out);
	rename("status.new", "status.json");
	}

# Timers follow the packets' clock, which crawls while Zeek works off a backlog.
event tick()
	{
	beat();

	if ( ! zeek_is_terminating() )
		schedule 100msec { tick() };
	}

event new_connection(c: connection)
	{
	beat();
	}

event zeek_init()
	{
	schedule 0sec { tick() };
	}
