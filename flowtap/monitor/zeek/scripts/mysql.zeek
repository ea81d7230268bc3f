##! Logs SQL statements from the stream, as Zeek's analyzer skips prepared ones.

@load ./operations

module FlowTap;

export {
	const mysql_ports = set(3306/tcp) &redef;

	## Prepared statements that are remembered for one connection.
	const max_prepared = 1000 &redef;
}

type MySQLState: record {
	reader: Reader &default=Reader();
	greeted: bool &default=F;
	# The statement whose number the server is about to give.
	preparing: string &optional;
	latest: string &default="";
	prepared: table[count] of string &default=table();
};

redef record connection += { flowtap_mysql: MySQLState &optional; };

const CLIENT_COMPRESS = 0x20;
const CLIENT_SSL = 0x800;
const LATEST_STATEMENT = 0xffffffff;

event zeek_init()
	{
	for ( p in mysql_ports )
		{
		tcp_content_delivery_ports_orig[p] = T;
		tcp_content_delivery_ports_resp[p] = T;
		}
	}

function mysql_command(c: connection, code: string, rest: string)
	{
	local state = c$flowtap_mysql;
	local number = |rest| < 4 ? 0 : bytestring_to_count(rest[:4], T);

	switch ( code ) {
	case "\x02":
		log_operation(c, "mysql", "use", rest);
		break;
	case "\x03":
		# MySQL 8 puts an empty list of attributes first.
		log_operation(c, "mysql", "query", rest[:2] == "\x00\x01" ? rest[2:] : rest);
		break;
	case "\x16":
		state$preparing = state$latest = rest;
		log_operation(c, "mysql", "prepare", rest);
		break;
	case "\x17", "\xfa":
		if ( number in state$prepared )
			log_operation(c, "mysql", "execute", state$prepared[number]);
		else
			log_operation(c, "mysql", "execute",
			    number == LATEST_STATEMENT ? state$latest : "<unknown>");
		break;
	case "\x19":
		delete state$prepared[number];
		break;
	}
	}

function mysql_answer(state: MySQLState, data: string)
	{
	if ( |data| >= 9 && data[3:5] == "\x01\x00" && |state$prepared| < max_prepared )
		state$prepared[bytestring_to_count(data[5:9], T)] = state$preparing;

	delete state$preparing;
	}

event tcp_contents(c: connection, is_orig: bool, seq: count, contents: string)
	{
	if ( c$id$resp_p !in mysql_ports )
		return;

	if ( ! c?$flowtap_mysql )
		c$flowtap_mysql = MySQLState();

	local state = c$flowtap_mysql;
	local r = state$reader;

	if ( ! is_orig )
		{
		if ( state?$preparing )
			mysql_answer(state, contents);

		return;
		}

	append(r, seq, contents);

	while ( ! r$lost && |r$buffer| >= 4 )
		{
		local packet = take(r, 4 + bytestring_to_count(r$buffer[:3] + "\x00", T));

		if ( packet == "" )
			break;

		# A command is the first packet of its exchange, and a login is not.
		if ( packet[3] == "\x00" )
			mysql_command(c, packet[4], packet[5:]);
		else if ( ! state$greeted && |packet| >= 6 )
			r$lost = ( bytestring_to_count(packet[4:6], T)
			    & ( CLIENT_COMPRESS | CLIENT_SSL ) ) != 0;

		state$greeted = T;
		}
	}
