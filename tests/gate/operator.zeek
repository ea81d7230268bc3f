event http_request(c: connection, method: string, original_URI: string,
    unescaped_URI: string, version: string)
	{
	if ( /\/etc\/passwd/ in unescaped_URI )
		FlowTap::drop(c, "path traversal: " + unescaped_URI);
	}

event new_connection(c: connection)
	{
	if ( c$id$resp_p == 666/udp || c$id$resp_p == 666/tcp )
		FlowTap::drop(c, "a bad port");
	}
