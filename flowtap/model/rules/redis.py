"""What Redis's commands act on, which is what their rules name as a target.

A subcommand is written as in Redis's own ACLs, such as ``config|get``. The tests hold
these tables against a real server.
"""

import enum
from typing import Final

#: The target of a command that has no key, or whose keys cannot be told.
ANY: Final = "*"
#: The action of a rule that allows a script by its SHA-1, or a function by its name.
SCRIPT: Final = "script"


class Keys(enum.Enum):
    """Which arguments are keys or channels."""

    FIRST = enum.auto()
    FIRST_TWO = enum.auto()
    ALL = enum.auto()
    ALL_BUT_FIRST = enum.auto()
    ALL_BUT_LAST = enum.auto()
    EVERY_OTHER = enum.auto()
    # So many as the first argument says.
    COUNTED = enum.auto()
    # So many as the second says, after a timeout, a destination or a script.
    COUNTED_LATER = enum.auto()
    FIRST_AND_COUNTED = enum.auto()
    SCRIPTED = enum.auto()
    # The first half of those after STREAMS.
    STREAMS = enum.auto()
    # The first, and with some options any other.
    FIRST_OR_MORE = enum.auto()
    # All, and each is a pattern of Redis's own.
    PATTERNS = enum.auto()


_BY_KEYS: Final = {
    Keys.FIRST: """
        append bitcount bitfield bitfield_ro bitpos decr decrby dump expire expireat
        expiretime geoadd geodist geohash geopos georadius_ro georadiusbymember_ro
        geosearch get getbit getdel getex getrange getset hdel hexists hexpire hexpireat
        hexpiretime hget hgetall hgetdel hgetex hincrby hincrbyfloat hkeys hlen hmget
        hmset hpersist hpexpire hpexpireat hpexpiretime hpttl hrandfield hscan hset
        hsetex hsetnx hstrlen httl hvals incr incrby incrbyfloat lindex linsert llen
        lpop lpos lpush lpushx lrange lrem lset ltrim memory|usage move object|encoding
        object|freq object|idletime object|refcount persist pexpire pexpireat
        pexpiretime pfadd psetex pttl publish restore rpop rpush rpushx sadd scard set
        setbit setex setnx setrange sismember smembers smismember spop spublish
        srandmember srem sscan strlen substr ttl type xack xadd xautoclaim xclaim xdel
        xgroup|create xgroup|createconsumer xgroup|delconsumer xgroup|destroy
        xgroup|setid xinfo|consumers xinfo|groups xinfo|stream xlen xpending xrange
        xrevrange xsetid xtrim zadd zcard zcount zincrby zlexcount zmscore zpopmax
        zpopmin zrandmember zrange zrangebylex zrangebyscore zrank zrem zremrangebylex
        zremrangebyrank zremrangebyscore zrevrange zrevrangebylex zrevrangebyscore
        zrevrank zscan zscore""",
    Keys.FIRST_TWO: """
        blmove brpoplpush copy geosearchstore lcs lmove rename renamenx rpoplpush smove
        zrangestore""",
    Keys.ALL: """
        del exists mget pfcount pfmerge sdiff sdiffstore sinter sinterstore ssubscribe
        subscribe sunion sunionstore touch unlink watch""",
    Keys.ALL_BUT_FIRST: "bitop",
    Keys.ALL_BUT_LAST: "blpop brpop bzpopmax bzpopmin",
    Keys.EVERY_OTHER: "mset msetnx",
    Keys.COUNTED: "lmpop sintercard zdiff zinter zintercard zmpop zunion",
    Keys.COUNTED_LATER: "blmpop bzmpop",
    Keys.FIRST_AND_COUNTED: "zdiffstore zinterstore zunionstore",
    Keys.SCRIPTED: "eval eval_ro evalsha evalsha_ro fcall fcall_ro",
    Keys.STREAMS: "xread xreadgroup",
    Keys.FIRST_OR_MORE: "georadius georadiusbymember sort sort_ro",
    Keys.PATTERNS: "psubscribe",
}
KEYS: Final = {name: keys for keys, text in _BY_KEYS.items() for name in text.split()}

_WITH_SUBCOMMANDS: Final = """
    acl client cluster command config function latency memory module object pubsub
    script slowlog xgroup xinfo"""
#: Their first argument is a part of their name.
CONTAINERS: Final = frozenset(_WITH_SUBCOMMANDS.split())

_HARMLESS: Final = """
    asking auth client|getname client|id client|maint_notifications client|setinfo
    client|setname command command|count command|docs command|info discard echo exec
    hello multi ping punsubscribe quit readonly readwrite reset script|exists select
    sunsubscribe time unsubscribe unwatch"""
#: They need no rule, since they concern only their own connection.
FREE: Final = frozenset(_HARMLESS.split())

_OF_THE_SERVER: Final = """
    bgrewriteaof bgsave dbsize debug failover flushall flushdb info keys lastsave
    migrate monitor psync randomkey replconf replicaof role save scan shutdown slaveof
    swapdb sync wait waitaof"""
#: Those without keys that are known by name. Any other command is taken like them.
KEYLESS: Final = frozenset(_OF_THE_SERVER.split())

#: The action by which rules know each of these.
ALIASES: Final = {
    **dict.fromkeys(("eval_ro", "evalsha", "evalsha_ro"), "eval"),
    "fcall_ro": "fcall",
    "script|load": SCRIPT,
}
