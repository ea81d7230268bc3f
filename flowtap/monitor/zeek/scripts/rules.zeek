##! Raises notices for connections and HTTP requests that a file of rules forbids.
##!
##! The file has tabs between its columns, and "-" matches anything::
##!
##!     rule     client    server       service   method  path
##!     watch    -         10.0.0.0/24  -         -       -
##!     connect  10.0.0.5  10.0.0.9     3306/tcp  -       -
##!     http     10.0.0.5  10.0.0.7     80/tcp    GET     /users/*

@load base/frameworks/notice
@load base/protocols/http
@load ./drop

module FlowTap;

export {
	redef enum Notice::Type += {
		## A watched connection has no ``connect`` or ``http`` rule.
		Forbidden_Connection,
		## A connection has ``http`` rules, and none allows this request.
		Forbidden_Request,
		## A script called :zeek:see:`FlowTap::drop`, and there is no gate.
		Would_Drop,
	};

	## The rules. It is read again when it changes.
	const rules_file = "" &redef;
}

type Line: record {
	rule: string;
	client: string &optional;
	server: string &optional;
	service: string &optional;
	method: string &optional;
	path: string &optional;
	vlan: int &optional;
};

type Rule: record {
	line: Line;
	client: subnet &optional;
	server: subnet &optional;
	service: port &optional;
};

global rules: vector of Rule;
global draft: vector of Rule;
global draft_is_bad = F;
global loaded = F;

function reject(problem: string)
	{
	local text = fmt("%s: %s", rules_file, problem);

	if ( ! loaded )
		Reporter::fatal(text);

	Reporter::error(text + "; the rules stay as they were");
	draft_is_bad = T;
	}

function network(text: string): subnet
	{
	local parts = split_string1(text, /\//);

	if ( ! is_valid_ip(parts[0]) || ( |parts| == 2 && ! is_valid_subnet(text) ) )
		{
		reject(fmt("%s is not an address or a network", text));
		return [::]/128;
		}

	return |parts| == 2 ? to_subnet(text) : addr_to_subnet(to_addr(text));
	}

event read_line(description: Input::EventDescription, what: Input::Event, line: Line)
	{
	local rule = Rule($line=line);

	if ( line$rule !in set("watch", "connect", "http") )
		reject(fmt("the rule %s is none of watch, connect and http", line$rule));

	if ( line?$client )
		rule$client = network(line$client);

	if ( line?$server )
		rule$server = network(line$server);

	if ( line?$service )
		{
		if ( line$service == /[0-9]{1,5}\/(tcp|udp|icmp)/ )
			rule$service = to_port(line$service);
		else
			reject(fmt("the service %s is not like 80/tcp", line$service));
		}

	draft += rule;
	}

event read_error(description: Input::EventDescription, message: string,
    level: Reporter::Level)
	{
	reject(message);
	}

event Input::end_of_data(name: string, source: string)
	{
	if ( name != "flowtap_rules" )
		return;

	if ( ! draft_is_bad )
		rules = draft;

	draft = vector();
	draft_is_bad = F;

	if ( ! loaded && reading_traces() )
		continue_processing();

	loaded = T;
	}

event zeek_init()
	{
	if ( rules_file == "" )
		return;

	if ( reading_traces() )
		suspend_processing();

	Input::add_event([$name="flowtap_rules", $source=rules_file, $fields=Line,
	    $ev=read_line, $error_ev=read_error, $mode=Input::REREAD]);
	}

function covers(rule: Rule, c: connection): bool
	{
	return ( ! rule?$client || c$id$orig_h in rule$client )
	    && ( ! rule?$server || c$id$resp_h in rule$server )
	    && ( ! rule?$service || c$id$resp_p == rule$service )
	    && ( ! rule$line?$vlan || ( c?$vlan && c$vlan == rule$line$vlan ) );
	}

function is_housekeeping(id: conn_id): bool
	{
	if ( id$proto == 58 )
		return ( id$orig_p >= 130/icmp && id$orig_p <= 136/icmp ) || id$orig_p == 143/icmp;

	# As DHCP_PORTS in flowtap.model.rules.connections. Either end may speak first.
	local dhcp = is_v4_addr(id$orig_h) ? set(67/udp, 68/udp) : set(546/udp, 547/udp);
	return id$proto == 2 || set(id$orig_p, id$resp_p) == dhcp;
	}

function path_matches(wanted: string, path: string): bool
	{
	local patterns = split_string(wanted, /\//);
	local segments = split_string(path, /\//);

	for ( _, segment in segments )
		if ( unescape_URI(segment) == /\.\.?(;.*)?|.*[\/\\].*/s )
			return F;

	for ( i, one in patterns )
		{
		if ( one == "**" )
			return T;

		if ( i >= |segments| )
			return F;

		if ( one == /\*|\{.*\}/ ? segments[i] == "" : one != unescape_URI(segments[i]) )
			return F;
		}

	return |patterns| == |segments|;
	}

function raise(note: Notice::Type, c: connection, what: string)
	{
	local id = c$id;
	NOTICE([$note=note, $conn=c, $msg=what, $identifier=cat_sep(" ", "",
	    c?$vlan ? c$vlan : +0, id$orig_h, id$resp_h, id$resp_p, what)]);
	}

function check_connection(c: connection)
	{
	local watched = F;

	for ( _, rule in rules )
		if ( covers(rule, c) )
			{
			if ( rule$line$rule != "watch" )
				return;

			watched = T;
			}

	if ( watched )
		raise(Forbidden_Connection, c, fmt("no rule allows %s to connect to %s, %s",
		    c$id$orig_h, c$id$resp_h, c$id$resp_p));
	}

event new_connection(c: connection)
	{
	if ( c$id$proto != 6 && ! is_housekeeping(c$id) )
		check_connection(c);
	}

# Without a SYN there is no telling which end is the server.
event connection_SYN_packet(c: connection, pkt: SYN_packet)
	{
	if ( pkt$is_orig )
		check_connection(c);
	}

event http_request(c: connection, method: string, original_URI: string,
    unescaped_URI: string, version: string)
	{
	local path = split_string1(original_URI, /\?/)[0];
	local governed = F;

	for ( _, rule in rules )
		{
		local line = rule$line;

		if ( line$rule != "http" || ! covers(rule, c) )
			next;

		if ( ( ! line?$method || line$method == method )
		    && ( ! line?$path || path_matches(line$path, path) ) )
			return;

		governed = T;
		}

	if ( governed )
		raise(Forbidden_Request, c, fmt("no rule allows %s %s", method, path));
	}

@ifndef ( FlowTap::inline )
hook dropping(c: connection, reason: string)
	{
	raise(Would_Drop, c, reason);
	}
@endif
