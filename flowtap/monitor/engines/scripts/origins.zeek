##! Add to each record of every log the tag and the connection that it came from.

@load ./defaults

module FlowTapLogs;

export {
	## Logged with a leading underscore. The daemon renames or removes the fields.
	type Origin: record {
		vlan: int &log &optional;
		community_id: string &log &optional;
		start: double &log &optional;
		macs: vector of string &log &optional;
	};

	const nowhere = Origin();

	global origin_of: function(id: conn_id, uid: string): Origin;
	global origin_of_file: function(f: fa_file): Origin;

	## The origin of the records that name no connection, such as software.log's.
	global context = nowhere;
}

# Not attributes of the connection, as a log's record has only its id.
global by_uid: table[string] of Origin;
global by_fuid: table[string] of Origin;
global writing = nowhere;

redef record DHCP::Info += { flowtap_origin: Origin &optional; };

function origin_of(id: conn_id, uid: string): Origin
	{
	if ( uid in by_uid )
		return by_uid[uid];

	local origin = Origin();

	if ( id$ctx?$vlan )
		origin$vlan = id$ctx$vlan;

	if ( get_port_transport_proto(id$orig_p) != unknown_transport )
		origin$community_id = community_id_v1(id);

	return origin;
	}

function origin_of_file(f: fa_file): Origin
	{
	return f$id in by_fuid ? by_fuid[f$id] : nowhere;
	}

event new_connection(c: connection) &priority=1000
	{
	local origin = origin_of(c$id, c$uid);
	origin$start = time_to_double(c$start_time);

	if ( c$orig?$l2_addr && c$resp?$l2_addr )
		origin$macs = vector(c$orig$l2_addr, c$resp$l2_addr);

	by_uid[c$uid] = origin;
	}

event forget(key: string)
	{
	delete by_uid[key];
	delete by_fuid[key];
	}

event connection_state_remove(c: connection) &priority=-1000
	{
	event forget(c$uid);
	}

event file_over_new_connection(f: fa_file, c: connection, is_orig: bool) &priority=1000
	{
	by_fuid[f$id] = origin_of(c$id, c$uid);
	}

event file_state_remove(f: fa_file) &priority=-1000
	{
	event forget(f$id);
	}

event DHCP::aggregate_msgs(ts: time, id: conn_id, uid: string, is_orig: bool,
    msg: DHCP::Msg, options: DHCP::Options) &priority=999
	{
	if ( ! DHCP::log_info?$flowtap_origin )
		DHCP::log_info$flowtap_origin = origin_of(id, uid);
	}

function text_of(fields: record_field_table, name: string): string
	{
	if ( name in fields && fields[name]?$value && fields[name]$value is string )
		return fields[name]$value as string;

	return "";
	}

function origin_of_record(rec: any): Origin
	{
	# Looking at the fields by name is slow, so not for the busiest logs.
	switch ( rec ) {
	case type Conn::Info as conn:
		return origin_of(conn$id, conn$uid);
	case type HTTP::Info as http:
		return origin_of(http$id, http$uid);
	case type DNS::Info as dns:
		return origin_of(dns$id, dns$uid);
	case type Files::Info as carried:
		if ( carried?$uid && carried$uid in by_uid )
			return by_uid[carried$uid];
		break;
	}

	local fields = record_fields(rec);
	local uid = text_of(fields, "uid");

	if ( uid in by_uid )
		return by_uid[uid];

	if ( "flowtap_origin" in fields && fields["flowtap_origin"]?$value )
		return fields["flowtap_origin"]$value as Origin;

	if ( "id" in fields && fields["id"]?$value && fields["id"]$value is conn_id )
		return origin_of(fields["id"]$value as conn_id, uid);

	for ( _, name in vector("fuid", "id") )
		if ( text_of(fields, name) in by_fuid )
			return by_fuid[text_of(fields, name)];

	return context;
	}

function extension(path: string): Origin
	{
	local origin = writing;
	writing = nowhere;
	return origin;
	}

# An extension function is not given the record. A filter's path function is, just
# before, also for a record that was delayed.
function extend(stream: Log::ID, filter: Log::Filter)
	{
	local choose = filter?$path_func ? filter$path_func : Log::default_path_func;

	filter$path_func = function[choose](id: Log::ID, path: string, rec: any): string
		{
		writing = origin_of_record(rec);
		return choose(id, path, rec);
		};
	filter$ext_func = extension;
	filter$ext_prefix = "_";
	Log::add_filter(stream, filter);
	}

event zeek_init() &priority=-1000
	{
	for ( stream in copy(Log::active_streams) )
		for ( name in copy(Log::get_filter_names(stream)) )
			extend(stream, Log::get_filter(stream, name));
	}
