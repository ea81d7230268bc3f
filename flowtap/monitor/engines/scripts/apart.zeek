##! Keep apart, by tag, the state that Zeek's own scripts key on addresses alone.
##!
##! Those scripts are not changed. Each tag has its own copy of their tables, which
##! is put in place before they run. Load this last, to cover the optional ones.

@load ./origins

# One record for each certificate seen, since the first need not be this project's.
redef X509::relog_known_certificates_after = 0secs;

@ifdef ( SSL::ssl_cache_intermediate_ca )
redef SSL::ssl_cache_intermediate_ca = F;
@endif

@ifdef ( Software::tracked_software )
type FlowTapLogs::SoftwareSeen: Software::SoftwareSets;
redef Software::found_cache_interval = 0secs;
@else
type FlowTapLogs::SoftwareSeen: Software::SoftwareSet;
@endif

module FTP;

function FlowTapLogs::use_ftp(expected: table[addr, port] of Info)
	{
	ftp_data_expected = expected;
	}

module IRC;

function FlowTapLogs::use_irc(expected: table[addr, port] of Info)
	{
	dcc_expected_transfers = expected;
	}

module Files;

function FlowTapLogs::registration(analyzer: Analyzer::Tag): ProtoRegistration
	{
	return registered_protocols[analyzer];
	}

module FlowTapLogs;

type Tables: record {
	weird_ignore: set[string, string];
	weird_logged: set[string, string];
	weird_noticed: set[string, string];
	ftp: table[addr, port] of FTP::Info;
	irc: table[addr, port] of IRC::Info;
	software: table[addr] of SoftwareSeen;
	hosts: set[addr];
	services: table[addr, port] of set[string];
	certs: set[addr, string];
};

global tables: table[int] of Tables;
global tag_in_place: int = -1;

function new_tables(): Tables
	{
	local ignore: set[string, string] = set() &create_expire=10min;
	local logged: set[string, string] = set() &create_expire=1day;
	local noticed: set[string, string] = set() &create_expire=1day;
	local ftp: table[addr, port] of FTP::Info = table() &read_expire=5min;
	local irc: table[addr, port] of IRC::Info = table() &read_expire=5min;
	local software: table[addr] of SoftwareSeen = table() &create_expire=1day;
	local hosts: set[addr] = set() &create_expire=1day;
	local services: table[addr, port] of set[string] = table() &create_expire=1day;
	local certs: set[addr, string] = set() &create_expire=1day;
	return Tables($weird_ignore=ignore, $weird_logged=logged, $weird_noticed=noticed,
	    $ftp=ftp, $irc=irc, $software=software, $hosts=hosts, $services=services,
	    $certs=certs);
	}

function tag_of(origin: Origin): int
	{
	return origin?$vlan ? origin$vlan : +0;
	}

function enter(origin: Origin)
	{
	context = origin;
	local tag = tag_of(origin);

	if ( tag == tag_in_place )
		return;

	if ( tag !in tables )
		tables[tag] = new_tables();

	local own = tables[tag];
	tag_in_place = tag;
	Weird::weird_ignore = own$weird_ignore;
	Weird::did_log = own$weird_logged;
	Weird::did_notice = own$weird_noticed;
	use_ftp(own$ftp);
	use_irc(own$irc);
@ifdef ( Software::tracked_software )
	Software::tracked_software = own$software;
@else
	Software::tracked = own$software;
@endif
@ifdef ( Known::hosts )
	Known::hosts = own$hosts;
@endif
@ifdef ( Known::services )
	Known::services = own$services;
@endif
@ifdef ( Known::certs )
	Known::certs = own$certs;
@endif
	}

function enter_connection(c: connection)
	{
	enter(origin_of(c$id, c$uid));
	}

function leave()
	{
	enter(nowhere);
	}

# A finding passes through up to three more events before it is logged, and these
# queue among other connections' events. Events run in order, so a pair of markers
# around the first, each of which queues itself again, encloses all of them.
event mark(origin: Origin, generations: count)
	{
	enter(origin);

	if ( generations > 1 )
		event mark(origin, generations - 1);
	}

function begin(origin: Origin)
	{
	enter(origin);
	event mark(origin, 3);
	}

function begin_connection(c: connection)
	{
	begin(origin_of(c$id, c$uid));
	}

function finish()
	{
	begin(nowhere);
	}

# Weirds, FTP, IRC and certificates use their tables in the handler itself.

event conn_weird(name: string, c: connection, addl: string, source: string) &priority=999
	{ enter_connection(c); }
event conn_weird(name: string, c: connection, addl: string, source: string) &priority=-999
	{ leave(); }

event expired_conn_weird(name: string, id: conn_id, uid: string, addl: string, source: string) &priority=999
	{ enter(origin_of(id, uid)); }
event expired_conn_weird(name: string, id: conn_id, uid: string, addl: string, source: string) &priority=-999
	{ leave(); }

event ftp_request(c: connection, command: string, arg: string) &priority=999
	{ begin_connection(c); }
event ftp_request(c: connection, command: string, arg: string) &priority=-999
	{ finish(); }

event ftp_reply(c: connection, code: count, msg: string, cont_resp: bool) &priority=999
	{ enter_connection(c); }
event ftp_reply(c: connection, code: count, msg: string, cont_resp: bool) &priority=-999
	{ leave(); }

event irc_dcc_message(c: connection, is_orig: bool, prefix: string, target: string, dcc_type: string, argument: string, address: addr, dest_port: count, size: count) &priority=999
	{ enter_connection(c); }
event irc_dcc_message(c: connection, is_orig: bool, prefix: string, target: string, dcc_type: string, argument: string, address: addr, dest_port: count, size: count) &priority=-999
	{ leave(); }

event scheduled_analyzer_applied(c: connection, a: Analyzer::Tag) &priority=999
	{ enter_connection(c); }
event scheduled_analyzer_applied(c: connection, a: Analyzer::Tag) &priority=-999
	{ leave(); }

event file_transferred(c: connection, prefix: string, descr: string, mime_type: string) &priority=999
	{ enter_connection(c); }
event file_transferred(c: connection, prefix: string, descr: string, mime_type: string) &priority=-999
	{ leave(); }

event file_over_new_connection(f: fa_file, c: connection, is_orig: bool) &priority=999
	{ if ( f$source != "HTTP" ) enter_connection(c); }
event file_over_new_connection(f: fa_file, c: connection, is_orig: bool) &priority=-999
	{ if ( f$source != "HTTP" ) leave(); }

event get_file_handle(tag: Analyzer::Tag, c: connection, is_orig: bool) &priority=999
	{ if ( tag != Analyzer::ANALYZER_HTTP ) enter_connection(c); }
event get_file_handle(tag: Analyzer::Tag, c: connection, is_orig: bool) &priority=-999
	{ if ( tag != Analyzer::ANALYZER_HTTP ) leave(); }

event file_sniff(f: fa_file, meta: fa_metadata) &priority=999
	{ if ( f$source != "HTTP" ) enter(origin_of_file(f)); }
event file_sniff(f: fa_file, meta: fa_metadata) &priority=-999
	{ if ( f$source != "HTTP" ) leave(); }

event file_state_remove(f: fa_file) &priority=999
	{ enter(origin_of_file(f)); }
event file_state_remove(f: fa_file) &priority=-999
	{ leave(); }

event connection_state_remove(c: connection) &priority=999
	{ enter_connection(c); }
event connection_state_remove(c: connection) &priority=-999
	{ leave(); }

# The optional scripts that track assets use theirs in later events.

@ifdef ( Known::hosts )
event connection_established(c: connection) &priority=999
	{ begin_connection(c); }
event connection_established(c: connection) &priority=-999
	{ finish(); }
@endif

@ifdef ( Known::certs )
event ssl_established(c: connection) &priority=999
	{ begin_connection(c); }
event ssl_established(c: connection) &priority=-999
	{ finish(); }
@endif

@ifdef ( Known::services )
event analyzer_confirmation_info(atype: AllAnalyzers::Tag, info: AnalyzerConfirmationInfo) &priority=999
	{ if ( info?$c ) begin_connection(info$c); }
event analyzer_confirmation_info(atype: AllAnalyzers::Tag, info: AnalyzerConfirmationInfo) &priority=-999
	{ finish(); }

event connection_state_remove(c: connection) &priority=998
	{ begin_connection(c); }
event connection_state_remove(c: connection) &priority=-998
	{ finish(); }
@endif

@ifdef ( HTTP::BROWSER )
const software_headers = set("USER-AGENT", "SERVER", "X-POWERED-BY",
    "MICROSOFTSHAREPOINTTEAMSERVICES", "X-FLASH-VERSION");

event http_header(c: connection, is_orig: bool, name: string, value: string) &priority=999
	{ if ( name in software_headers ) begin_connection(c); }
event http_header(c: connection, is_orig: bool, name: string, value: string) &priority=-999
	{ if ( name in software_headers ) finish(); }
@endif

@ifdef ( SSH::SERVER )
event ssh_client_version(c: connection, version: string) &priority=999
	{ begin_connection(c); }
event ssh_client_version(c: connection, version: string) &priority=-999
	{ finish(); }

event ssh_server_version(c: connection, version: string) &priority=999
	{ begin_connection(c); }
event ssh_server_version(c: connection, version: string) &priority=-999
	{ finish(); }
@endif

@ifdef ( MySQL::SERVER )
event mysql_server_version(c: connection, ver: string) &priority=999
	{ begin_connection(c); }
event mysql_server_version(c: connection, ver: string) &priority=-999
	{ finish(); }
@endif

@ifdef ( SMTP::MAIL_CLIENT )
event SMTP::log_smtp(rec: SMTP::Info) &priority=999
	{ begin(origin_of(rec$id, rec$uid)); }
event SMTP::log_smtp(rec: SMTP::Info) &priority=-999
	{ finish(); }
@endif

# What is keyed on a name or a number gets the tag added to it.

event DHCP::aggregate_msgs(ts: time, id: conn_id, uid: string, is_orig: bool,
    msg: DHCP::Msg, options: DHCP::Options) &priority=2000
	{
	local origin = origin_of(id, uid);
	msg$xid += int_to_count(tag_of(origin)) << 32;
	begin(origin);
	}

event DHCP::aggregate_msgs(ts: time, id: conn_id, uid: string, is_orig: bool,
    msg: DHCP::Msg, options: DHCP::Options) &priority=-999
	{ finish(); }

# Otherwise two projects' parts of one URL or SMB path would be taken for one file.
function tag_handles(protocol: Files::ProtoRegistration)
	{
	local untagged = protocol$get_file_handle;

	protocol$get_file_handle = function[untagged](c: connection, is_orig: bool): string
		{
		local handle = untagged(c, is_orig);
		return handle == "" ? "" : cat(c$id$ctx, handle);
		};
	}

event zeek_init() &priority=-1000
	{
	for ( analyzer in set(Analyzer::ANALYZER_HTTP, Analyzer::ANALYZER_SMB,
	    Analyzer::ANALYZER_SMTP) )
		tag_handles(registration(analyzer));
	}

hook Notice::policy(n: Notice::Info) &priority=999
	{
	if ( n?$identifier )
		{
		local origin = n?$id ? origin_of(n$id, "") : context;
		n$identifier = cat(tag_of(origin), " ", n$identifier);

		if ( Notice::is_being_suppressed(n) )
			break;
		}
	}

# The daemon lists who holds each tag, so that a new holder inherits nothing.

type Tag: record { vlan: int; };
type Holder: record { port_id: string; project_id: string; };

const holders_file = "holders.tsv";
global holders: table[int] of Holder;

event holder_changed(description: Input::TableDescription, change: Input::Event,
    tag: Tag, holder: Holder)
	{
	if ( change != Input::EVENT_NEW )
		delete tables[tag$vlan];
	}

event zeek_init()
	{
	leave();

	if ( file_size(holders_file) >= 0 )
		Input::add_table(Input::TableDescription($source=holders_file,
		    $name=holders_file, $idx=Tag, $val=Holder, $destination=holders,
		    $mode=Input::REREAD, $ev=holder_changed));
	}
