"""The limits of the API."""

FILTER_CHARACTERS = 4096
FILTER_MATCHES = 1024
EXCLUDES = 32

SOURCE_DESTINATIONS = 16
SOURCE_CONTRACTS = 1000
SOURCE_MATCHES = 16384
# Counted apart from the project's. Each destination costs one of the 64 levels
# to which Open vSwitch recurses, at both ends of a connection.
SOURCE_PROVIDER_DESTINATIONS = 4

# Each has the switch look at a frame anew, which it does only a few times.
SOURCE_ISOLATIONS = 2

TAGGED_SOURCES = 4094

WEIGHTS = range(1, 257)
# The members that one source is offered: beside those on its own node and those
# that its contracts prefer, or in all where the monitor spreads its traffic.
FALLBACK_MEMBERS = 2
SPREAD_MEMBERS = 16

ORDERS = range(1, 1000)
SNAPLENS = range(64, 65536)
KBPS = range(1, 2**31)

# What the tunnel header has room for.
CHANNEL_NUMBERS = range(1, 2**19)

POLICY_BYTES = 2**20
POLICY_VERSIONS = 50

EXPIRY_SECONDS = range(1, 10 * 366 * 86400)
# What a node sends at once, for all of its captures.
CAPTURE_CHUNK_BYTES = 256 << 10

# Of one page, of which a project has only a few at a time.
LOG_RECORDS = range(1, 10_001)
LOG_PAGE_BYTES = 2 << 20
LOG_QUERIES = 8

ALERTS_IN_A_REQUEST = 1000
LINKS_IN_A_REQUEST = 1000
# Of a project's pods, the series of alerts whose counts are remembered.
POD_SERIES = 100_000

# The rules of one protected port.
RULES_BYTES = 2**20
SOURCE_RULES_BYTES = 4 * 2**20
# On one monitor, whose members must fetch and hold them all.
PROJECT_RULES_BYTES = 32 * 2**20
RULES_ENTRIES = 4096
RULES_SPEAKS = 256
RULES_INTEGRITY = 256
RULES_ADDRESSES = 16384
RULES_CHARACTERS = 255
RULES_LINGER_SECONDS = range(301)
# For one port: the pairs of a DNS name and its address or alias.
LEASES = 2048

PROJECT_BOOKS = 1000
BOOK_SETS = 20_000
BOOK_ADDRESSES = 200_000

#: uWSGI allows a request 4 KiB by default, and keeps two copies of its query.
IDS_IN_A_QUERY = 25
#: The ids that share so many first characters are compared together by ``ftc serve``.
BUCKET_CHARACTERS = 2
