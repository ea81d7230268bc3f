##! Tell which connections Zeek has no more use for. Only the gate loads this.

@load base/protocols/ssl

module FlowTap;

export {
	## Lets the gate pass most frames of a large TCP connection without showing them
	## to Zeek, if only connection rules govern it and no analyzer reads it. And on a
	## port with rules, only HTTP requests then wait for Zeek. Leave it off for scripts
	## that look at single packets, raw contents or volumes, or drop other messages.
	const bypass = F &redef;

	## Whether all that is left of a connection is bytes that no analyzer will read.
	global is_opaque: function(c: connection): bool;
}

function is_opaque(c: connection): bool
	{
	if ( c?$ssl )
		return c$ssl$established && ! c$ssl?$analyzer_id;

	# Signatures would go on looking for a protocol.
	if ( |c$service| > 0 || ! dpd_match_only_beginning || dpd_buffer_size > 16384 )
		return F;

	# An analyzer that came with the port may not have recognised anything yet.
	for ( _, ports in Analyzer::ports )
		if ( c$id$resp_p in ports )
			return F;

	return T;
	}
