// Judge a connection by its pod's rules, and note what the daemon is to tell of.

enum { DNS = 53 };
// A pod that scans uses up only its own room for new sightings.
enum { SIGHTINGS_IN_A_SECOND = 128 };

// An index has 64 bits, or an older verifier does not see that it has been checked.
APART int count(__u32 pod, __u64 counter)
{
	struct tally *tally = bpf_map_lookup_elem(&tallies_1, &pod);

	if (tally && counter < COUNTERS)
		__sync_fetch_and_add(&tally->counts[counter], 1);
	return 0;
}

// An answer marks its connection's sighting, and is not counted.
static APART int note(const struct sighting_key *key, int is_answer)
{
	struct sighting *known = bpf_map_lookup_elem(&sightings_1, key);
	struct tally *tally = bpf_map_lookup_elem(&tallies_1, &key->pod);
	struct sighting first = { !is_answer, is_answer };

	if (!tally || key->sight >= SIGHTS)
		return 0;
	if (!is_answer)
		count(key->pod, key->sight);
	if (known && is_answer) {
		known->is_answered = true;
	} else if (known) {
		__sync_fetch_and_add(&known->count, 1);
	} else {
		__u32 second = now(), *told = key->sight == LINKED ? tally->told : tally->told + 1;

		if (tally->second != second) {
			tally->second = second;
			tally->told[0] = tally->told[1] = 0;
		}
		if ((++*told > SIGHTINGS_IN_A_SECOND ||
		     bpf_map_update_elem(&sightings_1, key, &first, BPF_NOEXIST)) &&
		    key->sight != LINKED)
			count(key->pod, UNTOLD);
	}
	return 0;
}

INLINE bool has_rule(__u64 rules, __u64 service, __u8 question, __u8 protocol, __be16 port)
{
	struct rule_key key = {
		.length = 8 * (sizeof(key) - sizeof(key.length)),
		.rules = { rules, rules >> 32 },
		.service = { service, service >> 32 },
		.question = question,
		.protocol = protocol,
		.port = port,
	};

	return bpf_map_lookup_elem(&rules_1, &key);
}

// With `needs_name`, an address is not one of those that a /0 stands for.
INLINE __u64 service_of(__u64 book, const struct address *address, bool needs_name)
{
	struct book_key key = {
		.length = 8 * (sizeof(key) - sizeof(key.length)),
		.book = { book, book >> 32 },
	};
	struct listing *listing;

	__builtin_memcpy(key.address, address, sizeof(key.address));
	listing = bpf_map_lookup_elem(&books_1, &key);
	return listing && (listing->is_named || !needs_name) ? listing->service : NOBODY;
}

INLINE __u32 friendship(const struct pod *pod, const struct address *address)
{
	struct friend_key key = { *address, pod->id };
	__u32 *roles = bpf_map_lookup_elem(&friends_1, &key);

	return roles ? *roles : 0;
}

INLINE bool is_resolver(const struct pod *pod, const struct address *address, __be16 port)
{
	return port == bpf_htons(DNS) && friendship(pod, address) & RESOLVER;
}

// Its `sight` says whether the peer is a host that the pod calls.
APART int ask(struct stage *stage, struct sighting_key *connection, __u32 question)
{
	if (!stage || !connection)
		return false;
	__u64 service = service_of(stage->book, &connection->peer, connection->sight);

	return has_rule(stage->rules, service, question, connection->protocol,
			connection->port) ||
	       has_rule(stage->rules, ANYBODY, question, connection->protocol,
			connection->port);
}

INLINE struct sighting_key connection_of(const struct pod *pod, const struct session_key *key,
					 __u8 way)
{
	__u8 protocol = key->whose;
	__be16 port = way == OUT ? key->peer_port : key->own_port;

	return (struct sighting_key){
		.peer = key->peer,
		.pod = pod->id,
		.port = has_ports(protocol) ? port : 0,
		.protocol = protocol,
		.way = way,
	};
}

enum { TELL_NOTHING, TELL_DENIALS, TELL_ALL };

// Sets the session's `denied`, `read` and `is_exempt`.
APART int judge(struct pod *pod, struct session_key *key, struct session *session, int tell)
{
	if (!pod || !key || !session)
		return 0;
	session->denied = session->read = session->is_exempt = 0;
	if (!pod->stage_count)
		return 0;

	struct sighting_key connection = connection_of(pod, key, session->way);
	struct peer *peer = peer_at(&key->peer);
	bool is_host = peer && peer->kind == HOST, is_tcp = connection.protocol == IPPROTO_TCP;

	if ((peer && peer->kind == MIRROR) ||
	    (is_host && session->is_hosts &&
	     has_rule(pod->id, ANYBODY, PROBES, connection.protocol, connection.port))) {
		session->is_exempt = true;
		return 0;
	}
	bool is_lookup = session->way == OUT && (is_tcp || connection.protocol == IPPROTO_UDP) &&
			 (is_resolver(pod, &key->peer, key->peer_port) ||
			  is_resolver(pod, &session->other.peer, session->other.peer_port));
	bool calls_host = is_host && session->way == OUT;

	for (__u32 at = 0; at < STAGES && at < pod->stage_count; at++) {
		struct stage *stage = &pod->stages[at];

		if (!stage->rules)
			continue;
		connection.sight = calls_host;
		if (is_tcp && stage->action == REDIRECT &&
		    ask(stage, &connection, READS + session->way))
			session->read |= 1 << at;
		if (is_lookup)
			continue;
		bool is_allowed = ask(stage, &connection, ALLOWS + session->way);

		connection.stage = at;
		if (!is_allowed && !stage->is_audit)
			session->denied |= 1 << at;
		if (!is_allowed && tell) {
			connection.sight = stage->is_audit ? AUDITED : DENIED;
			note(&connection, false);
		}
	}
	if (pod->is_isolated && !session->denied && !is_lookup && tell == TELL_ALL) {
		connection.sight = LINKED;
		connection.stage = 0;
		note(&connection, false);
	}
	return 0;
}

// Whether the pod may find, and be found by, an address.
APART int knows(struct pod *pod, struct address *address, int way)
{
	if (!pod || !address)
		return false;
	struct peer *peer = peer_at(address);
	struct sighting_key connection = { .peer = *address, .pod = pod->id };

	if (friendship(pod, address) || (peer ? peer->kind == HOST : is_link_local(address)))
		return true;
	for (__u32 at = 0; at < STAGES && at < pod->stage_count; at++) {
		struct stage *stage = &pod->stages[at];

		if (!stage->rules || stage->is_audit || ask(stage, &connection, KNOWS))
			continue;
		connection.way = way;
		connection.sight = HIDDEN;
		connection.stage = at;
		note(&connection, false);
		return false;
	}
	return true;
}
