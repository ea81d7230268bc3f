##! Count each project's traffic apart, in SumStats and in the summaries of signatures.
##!
##! These go by project and not by tag, since a scan is seen only across ports.

@load ./apart

redef record SumStats::Key += { flowtap_project: string &optional; };

module FlowTapLogs;

export {
	## One project's copy of the tables of the module Signatures.
	type Sightings: record {
		responders: table[addr, string] of addr_set;
		signatures: table[addr, addr] of string_set;
		most_responders: table[addr] of count;
		most_signatures: table[addr] of count;
		per_responder: table[addr, string] of count;
		per_originator: table[addr, string] of count;
		raised: set[string];
	};

	global sightings: table[string] of Sightings;
}

function new_sightings(): Sightings
	{
	local a: table[addr, string] of addr_set = table() &read_expire=1hr;
	local b: table[addr, addr] of string_set = table() &read_expire=1hr;
	local c: table[addr] of count = table() &default=0 &read_expire=1hr;
	local d: table[addr] of count = table() &default=0 &read_expire=1hr;
	local e: table[addr, string] of count = table() &default=0 &read_expire=1hr;
	local f: table[addr, string] of count = table() &default=0 &read_expire=1hr;
	local g: set[string] = set() &read_expire=1hr;
	return Sightings($responders=a, $signatures=b, $most_responders=c,
	    $most_signatures=d, $per_responder=e, $per_originator=f, $raised=g);
	}

module Signatures;

function FlowTapLogs::use_sightings(own: FlowTapLogs::Sightings)
	{
	horiz_table = own$responders;
	vert_table = own$signatures;
	last_hthresh = own$most_responders;
	last_vthresh = own$most_signatures;
	count_per_resp = own$per_responder;
	count_per_orig = own$per_originator;
	did_sig_log = own$raised;
	}

# A summary does not say whose it is, so the operator gets it with the sum of all.
event sig_summary(orig: addr, id: string, msg: string) &priority=999
	{
	local sum = 0;

	for ( _, own in FlowTapLogs::sightings )
		sum += own$per_originator[orig, id];

	count_per_orig = table([orig, id] = sum);
	}

module SumStats;

function FlowTapLogs::reducers(): table[string] of set[Reducer]
	{
	return reducer_store;
	}

module FlowTapLogs;

function project_in_place(): string
	{
	if ( tag_in_place in holders )
		return holders[tag_in_place]$project_id;

	return cat(tag_in_place);
	}

event signature_match(state: signature_state, msg: string, data: string) &priority=999
	{
	enter_connection(state$conn);
	local project = project_in_place();

	if ( project !in sightings )
		sightings[project] = new_sightings();

	use_sightings(sightings[project]);
	}

event signature_match(state: signature_state, msg: string, data: string) &priority=-999
	{ leave(); }

function same_key(key: SumStats::Key): SumStats::Key
	{
	return key;
	}

function by_project(reducer: SumStats::Reducer): SumStats::Reducer
	{
	local normalize = reducer?$normalize_key ? reducer$normalize_key : same_key;

	reducer$normalize_key = function[normalize](key: SumStats::Key): SumStats::Key
		{
		local own = normalize(key);
		own$flowtap_project = project_in_place();
		return own;
		};
	return reducer;
	}

event zeek_init() &priority=-1000
	{
	local all = reducers();

	if ( |all| == 0 )
		disable_event_group("flowtap-counts");

	for ( stream, old in copy(all) )
		{
		all[stream] = set();

		for ( reducer in old )
			add all[stream][by_project(reducer)];
		}
	}

# The events in which Zeek's own scripts count, besides those that apart.zeek encloses.

event http_request(c: connection, method: string, original_URI: string, unescaped_URI: string, version: string) &priority=999 &group="flowtap-counts"
	{ enter_connection(c); }
event http_request(c: connection, method: string, original_URI: string, unescaped_URI: string, version: string) &priority=-999 &group="flowtap-counts"
	{ leave(); }

event ssh_auth_failed(c: connection) &priority=999 &group="flowtap-counts"
	{ enter_connection(c); }
event ssh_auth_failed(c: connection) &priority=-999 &group="flowtap-counts"
	{ leave(); }

event icmp_time_exceeded(c: connection, info: icmp_info, code: count, context: icmp_context) &priority=999 &group="flowtap-counts"
	{ enter_connection(c); }
event icmp_time_exceeded(c: connection, info: icmp_info, code: count, context: icmp_context) &priority=-999 &group="flowtap-counts"
	{ leave(); }
