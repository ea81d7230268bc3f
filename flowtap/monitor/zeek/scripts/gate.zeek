##! Zeek's side of the inline gate. Only the gate loads this.
##!
##! The answers are lines of words. What comes from traffic is in hex:
##!
##!     done TIME everything|judged|requests|nothing BYPASS
##!     drop VLAN INNER_VLAN PROTOCOL ORIG_H ORIG_P RESP_H RESP_P REASON
##!     opaque VLAN INNER_VLAN PROTOCOL ORIG_H ORIG_P RESP_H RESP_P SERIAL
##!
##! The gate speaks in frames without a tag, which hold words too:
##!
##!     opaque VLAN ADDRESS PORT ADDRESS PORT SERIAL
##!     http ORIG_H RESP_H RESP_P

@load base/protocols/http
@load frameworks/conn_key/vlan_fivetuple
@load ./drop
@load ./opaque

module FlowTap;

export {
	## Defined when Zeek runs behind the gate, for ``@ifdef``.
	const inline = T;

	## Makes Zeek the reader of a copy. No traffic waits for it or depends on it, so it
	## may miss frames under load, and :zeek:see:`FlowTap::drop` comes after its cause.
	const reads_copy = F &redef;
}

redef LogAscii::use_json = T;

# A frame inside a tunnel could carry another project's tag.
redef Tunnel::max_depth = 0;

global answers: file;

function report(kind: string, c: connection, data: string)
	{
	local id = c$id;

	if ( ! id$ctx?$vlan )
		return;

	write_file(answers, fmt("%s %d %d %d %s %d %s %d %s\n", kind, id$ctx$vlan,
	    id$ctx?$inner_vlan ? id$ctx$inner_vlan : +0, id$proto,
	    id$orig_h, id$orig_p, id$resp_h, id$resp_p, data));
	}

event zeek_init() &priority=10
	{
	answers = open("/dev/fd/" + getenv("FLOWTAP_ANSWERS"));
	}

hook dropping(c: connection, reason: string)
	{
	report("drop", c, bytestring_to_hexstr(reason));
	}

function consider(words: string_vec)
	{
	local id = conn_id($ctx=conn_id_ctx($vlan=to_int(words[0])), $proto=6,
	    $orig_h=to_addr(words[1]), $orig_p=count_to_port(to_count(words[2]), tcp),
	    $resp_h=to_addr(words[3]), $resp_p=count_to_port(to_count(words[4]), tcp));

	if ( ! connection_exists(id) )
		return;

	local c = lookup_connection(id);

	if ( is_opaque(c) )
		report("opaque", c, words[5]);
	}

# Otherwise a client could hide its requests from scripts behind one whose method
# Zeek's signature does not know. The connection's SYN is the next frame.
function expect_http(words: string_vec)
	{
	Analyzer::schedule_analyzer(to_addr(words[0]), to_addr(words[1]),
	    count_to_port(to_count(words[2]), tcp), Analyzer::ANALYZER_HTTP, 1 msec);
	}

event packet_not_processed(pkt: pcap_packet)
	{
	# The mark that ends a batch is shorter than any frame with a tag.
	if ( pkt$caplen == 17 )
		{
		local hold = hold_everything ? "everything" : reads_copy ? "nothing" :
		    bypass ? "requests" : "judged";
		write_file(answers, fmt("done %.6f %s %s\n", current_time(), hold, bypass));
		flush_all();
		}
	else if ( pkt$data[12:14] == "\x88\xb6" )
		{
		local words = split_string(pkt$data[14:], / /);

		if ( words[0] == "http" )
			expect_http(words[1:]);
		else
			consider(words[1:]);
		}
	}
