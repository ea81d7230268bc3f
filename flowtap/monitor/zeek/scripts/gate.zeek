##! Zeek's side of the inline gate. Only the gate loads this.
##!
##! The answers are lines of words. What comes from traffic is hashed or in hex:
##!
##!     done TIME everything|judged|requests
##!     request VLAN INNER_VLAN PROTOCOL ORIG_H ORIG_P RESP_H RESP_P SHA256
##!     drop VLAN INNER_VLAN PROTOCOL ORIG_H ORIG_P RESP_H RESP_P REASON
##!     opaque VLAN INNER_VLAN PROTOCOL ORIG_H ORIG_P RESP_H RESP_P SERIAL
##!
##! The last answers a question, which is a frame without a tag that holds the words
##!
##!     VLAN ADDRESS PORT ADDRESS PORT SERIAL

@load base/protocols/http
@load frameworks/conn_key/vlan_fivetuple
@load ./drop
@load ./opaque

module FlowTap;

export {
	## Defined when Zeek runs behind the gate, for ``@ifdef``.
	const inline = T;
}

redef LogAscii::use_json = T;

# A frame inside a tunnel could carry another project's tag.
redef Tunnel::max_depth = 0;

# Longer than the gate keeps an idle HTTP connection.
const http_patience = 65 min;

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

event http_request(c: connection, method: string, original_URI: string,
    unescaped_URI: string, version: string) &priority=-10
	{
	if ( c$http_state$trans_depth == 1 )
		set_inactivity_timeout(c$id, http_patience);

	report("request", c, sha256_hash(method, " ", original_URI));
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

event packet_not_processed(pkt: pcap_packet)
	{
	# The mark that ends a batch is shorter than any frame with a tag.
	if ( pkt$caplen == 17 )
		{
		local hold = hold_everything ? "everything" : bypass ? "requests" : "judged";
		write_file(answers, fmt("done %.6f %s\n", current_time(), hold));
		flush_all();
		}
	else if ( bypass && pkt$data[12:14] == "\x88\xb6" )
		consider(split_string(pkt$data[14:], / /));
	}
