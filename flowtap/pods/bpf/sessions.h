// Follow connections, so that replies need no rule and a known packet no judging.

enum { BRIEF_SECONDS = 180, FIRST_EPHEMERAL = 32768 };
// In `front.is_set`, for an endpoint that was chosen for this very packet.
enum { JUST_CHOSEN = 2 };

INLINE struct session_key key_of(const struct pod *pod, const struct packet *packet, __u8 way)
{
	__u32 whose = pod->id << 8 | packet->protocol;

	if (way == OUT)
		return (struct session_key){ packet->from, packet->to, packet->from_port,
					     packet->to_port, whose };
	return (struct session_key){ packet->to, packet->from, packet->to_port,
				     packet->from_port, whose };
}

INLINE struct session *find(const struct session_key *key)
{
	struct session *session = NULL;

	if ((__u8)key->whose == IPPROTO_TCP)
		session = bpf_map_lookup_elem(&lasting_1, key);
	if (session)
		return session;
	session = bpf_map_lookup_elem(&brief_1, key);
	if (session && !(key->whose & ALIAS) && now() - session->seen > BRIEF_SECONDS)
		return NULL;
	return session;
}

// Whether the pod has a connection with this key that really goes elsewhere.
APART int is_aliased(struct session_key *seen)
{
	if (!seen)
		return false;
	struct session_key key = *seen;
	struct session *alias;

	key.whose |= ALIAS;
	if (!(alias = find(&key)))
		return false;
	key = (struct session_key){ seen->own, alias->other.peer, alias->other.own_port,
				    alias->other.peer_port, seen->whose };
	return !!find(&key);
}

// Stores a session, with its alias, in the table that its state belongs in.
static APART int store(const struct session_key *key, struct session *session, int was_lasting)
{
	struct session_key seen = { key->own, session->other.peer, session->other.own_port,
				    session->other.peer_port, key->whose | ALIAS };
	struct session alias = { { key->peer, key->own_port, key->peer_port, true } };
	bool is_translated = session->other.is_set;

	if (session->state == ESTABLISHED) {
		bpf_map_update_elem(&lasting_1, key, session, BPF_ANY);
		bpf_map_delete_elem(&brief_1, key);
		if (is_translated) {
			bpf_map_update_elem(&lasting_1, &seen, &alias, BPF_ANY);
			bpf_map_delete_elem(&brief_1, &seen);
		}
		return 0;
	}
	bpf_map_update_elem(&brief_1, key, session, BPF_ANY);
	if (was_lasting)
		bpf_map_delete_elem(&lasting_1, key);
	if (is_translated) {
		bpf_map_update_elem(&brief_1, &seen, &alias, BPF_ANY);
		bpf_map_delete_elem(&lasting_1, &seen);
	}
	return 0;
}

INLINE void adopt(struct packet *packet, const struct session *session, __u8 way)
{
	packet->denied = session->denied;
	packet->read = session->read;
	packet->is_exempt = session->is_exempt;
	packet->header.is_reply = session->way != way;
	packet->front = session->other;
}

// The packet's session, if that has nothing to learn from it.
INLINE struct session *settled(const struct settings *settings, const struct pod *pod,
			       struct packet *packet, __u8 way)
{
	struct session_key key = key_of(pod, packet, way);
	struct session *session = find(&key);

	if (!session || session->generation != settings->generation || session->denied ||
	    (way == OUT && session->other.is_set) || packet->kind != PLAIN || packet->opens)
		return NULL;
	if (packet->protocol != IPPROTO_TCP && session->state == ANSWERED)
		session->seen = now();
	else if (session->state != ESTABLISHED || packet->header.tcp_flags & bpf_htons(FIN | RST))
		return NULL;
	adopt(packet, session, way);
	return session;
}

INLINE void advance(struct pod *pod, struct session_key *key, struct session *session,
		    const struct packet *packet)
{
	__u8 flags = bpf_ntohs(packet->header.tcp_flags), before = session->state;
	bool is_reply = session->way != packet->way;

	session->seen = now();
	if (flags & FIN)
		session->ended |= packet->way == OUT ? 1 : 2;
	if (flags & RST || session->ended == 3) {
		session->state = CLOSED;
		if (before == ESTABLISHED)
			store(key, session, true);
	} else if (before == OPENING && is_reply) {
		struct sighting_key connection = connection_of(pod, key, session->way);

		session->state = ANSWERED;
		if (pod->is_isolated && !session->is_exempt)
			note(&connection, true);
	} else if (before == ANSWERED && !is_reply && flags & ACK) {
		session->state = ESTABLISHED;
		store(key, session, false);
	}
}

// Tells the packet which stages deny and read it. False if it claims to be from a front,
// as only a translated packet can be.
APART int track(struct pod *pod, struct packet *packet)
{
	struct settings *all = settings();

	if (!pod || !packet || !all)
		return true;
	struct session_key key = key_of(pod, packet, packet->way);
	struct session *session = packet->kind == ORPHAN ? NULL : find(&key);
	bool is_told = !packet->done && !packet->is_crowds;

	if (!session && packet->way == IN && is_aliased(&key))
		return false;
	if (session && session->generation != all->generation) {
		judge(pod, &key, session, session->denied ? TELL_NOTHING : TELL_DENIALS);
		session->generation = all->generation;
	}
	if (session) {
		bool is_repeat = session->way == packet->way && session->state <= ANSWERED &&
				 !session->denied && packet->front.is_set != JUST_CHOSEN;
		// What may no longer be answered may still be sent as something new.
		bool is_spent = session->denied && packet->protocol != IPPROTO_TCP;

		if (packet->opens ? is_repeat : !is_spent) {
			adopt(packet, session, packet->way);
			if (packet->kind == PLAIN && !session->denied)
				advance(pod, &key, session, packet);
			return true;
		}
	}
	if (packet->kind != PLAIN) {
		// It belongs to no connection that could be judged.
		for (__u32 at = 0; at < STAGES; at++)
			packet->denied |= (pod->stages[at].rules && !pod->stages[at].is_audit) << at;
		return true;
	}

	// TCP whose session was pushed out is taken up again when its client sends.
	__u8 flags = bpf_ntohs(packet->header.tcp_flags);
	bool is_stray = packet->protocol == IPPROTO_TCP && !packet->opens;
	struct session fresh = {
		.other = packet->front,
		.generation = all->generation,
		.seen = now(),
		.way = packet->way,
		.is_hosts = packet->is_hosts,
	};

	// Where no rule can tell its client, the ports must, for rules that may yet come.
	if (is_stray && !pod->is_isolated && bpf_ntohs(packet->to_port) >= FIRST_EPHEMERAL &&
	    bpf_ntohs(packet->from_port) < FIRST_EPHEMERAL)
		fresh.way = !packet->way;
	fresh.other.is_set = !!fresh.other.is_set;
	judge(pod, &key, &fresh,
	      !is_told || flags & RST ? TELL_NOTHING : is_stray ? TELL_DENIALS : TELL_ALL);
	adopt(packet, &fresh, packet->way);
	if (!fresh.denied && !packet->is_crowds && !(is_stray && flags & (RST | SYN)))
		store(&key, &fresh, session && session->state == ESTABLISHED);
	return true;
}
