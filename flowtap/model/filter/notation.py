"""How each kind of value is read, written and given to the switch."""

import abc
import difflib
import ipaddress
import re
from collections.abc import Iterable, Mapping

from flowtap.model.filter.values import ANY, Block, Values, ones, split

VLAN_PRESENT = 0x1000

NOT_FRAGMENT: Block = (0, 3)
FIRST_FRAGMENT: Block = (1, 3)
LATER_FRAGMENT: Block = (3, 3)
FRAGMENT: Block = (1, 1)

_NUMBER = re.compile(r"0x[0-9a-f]+|[0-9]+")


def suggest(word: str, names: Iterable[str]) -> str:
    """The end of a message that offers the nearest name, if one is near."""
    spelling = {name.lower(): name for name in names}
    near = difflib.get_close_matches(word, spelling, n=1)
    return f"; did you mean '{spelling[near[0]]}'?" if near else ""


class Notation(abc.ABC):
    bits: int

    @abc.abstractmethod
    def read(self, item: str) -> Values:
        """Read one member of a set, in lower case, or raise ValueError."""

    @abc.abstractmethod
    def write(self, values: Values) -> list[str]:
        """The members of the set, as `read` takes them."""

    def blocks(self, values: Values, header: str) -> list[Block]:
        """The values as the OpenFlow field of this header holds them."""
        return values.blocks()


class Number(Notation):
    """Names, numbers and ranges. Masks too, if the switch can mask the field."""

    def __init__(
        self,
        bits: int,
        *,
        maskable: bool = False,
        names: Mapping[str, int] | None = None,
        lowest: int = 0,
        form: str = "d",
    ) -> None:
        self.bits = bits
        self.maskable = maskable
        self.names = names or {}
        self.lowest = lowest
        self.form = form
        self._numbers = {name.lower(): n for name, n in self.names.items()}
        # Of several names for a number, the first is the one written.
        self._written = {n: name for name, n in reversed(list(self.names.items()))}

    def read(self, item: str) -> Values:
        if item in self._numbers:
            return Values.of(self.bits, [self._numbers[item]])
        value, slash, mask = item.partition("/")
        if slash and not self.maskable:
            raise ValueError("this field takes no mask; use a range or a set")
        if slash:
            return Values.of(
                self.bits, blocks=[(self.number(value), self.number(mask))]
            )
        first, dash, last = item.partition("-")
        if not (dash and first and last):
            return Values.of(self.bits, [self.number(item)])
        return _range(self.bits, self.number(first), self.number(last))

    def number(self, text: str) -> int:
        if text in self._numbers:
            return self._numbers[text]
        span = f"from {self.lowest:{self.form}} to {ones(self.bits):{self.form}}"
        if not _NUMBER.fullmatch(text):
            if re.fullmatch(r"[0-9]+(:|\.\.)[0-9]+", text):
                raise ValueError("a range is written with a dash, as in 8000-8099")
            if re.fullmatch(r"[0-9]+([ |][0-9]+)+", text):
                raise ValueError("write several values as a set, as in {80, 443}")
            kind = "a known name or a number" if self.names else "a number"
            raise ValueError(f"expected {kind} {span}{suggest(text, self.names)}")
        # Python refuses to convert very long decimals, in words of its own.
        digits = text.removeprefix("0x").lstrip("0")[:20] or "0"
        number = int(digits, 16 if text.startswith("0x") else 10)
        if not self.lowest <= number <= ones(self.bits):
            raise ValueError(f"out of range; expected a number {span}")
        return number

    def write(self, values: Values) -> list[str]:
        items = []
        for low, high in values.ranges:
            if high - low > 1:
                items.append(f"{low:{self.form}}-{high:{self.form}}")
            else:
                items += (
                    self._written.get(n, f"{n:{self.form}}")
                    for n in range(low, high + 1)
                )
        return items + [f"{value:#x}/{mask:#x}" for value, mask in values.patterns]

    def blocks(self, values: Values, header: str) -> list[Block]:
        if self.maskable:
            return values.blocks()
        if values.ranges == ((0, ones(self.bits)),):
            return [ANY]
        return [(number, ones(self.bits)) for number in values.numbers()]


def _range(bits: int, low: int, high: int) -> Values:
    if low > high:
        raise ValueError("the range runs backwards; put the lower end first")
    return Values.of(bits, ranges=[(low, high)])


class TypeOfService(Notation):
    """Written as the whole byte, and held as its upper six bits, the DSCP."""

    bits = 6
    dscp = Number(6)

    def read(self, item: str) -> Values:
        ((low, high),) = Number(8).read(item).ranges
        if (low + 3) // 4 > high // 4:
            raise ValueError(
                "expected a multiple of 4; the two lowest bits are nw_ecn, "
                "and ip_dscp takes a DSCP as it is"
            )
        return _range(self.bits, (low + 3) // 4, high // 4)

    def write(self, values: Values) -> list[str]:
        return [
            str(low * 4) if low == high else f"{low * 4}-{high * 4}"
            for low, high in values.ranges
        ]

    def blocks(self, values: Values, header: str) -> list[Block]:
        return self.dscp.blocks(values, header)


class VlanId(Notation):
    bits = 16
    # OpenFlow 1.0's number for a frame without a tag, which ovs-ofctl still takes.
    _UNTAGGED = 0xFFFF
    _ID = Number(12, maskable=True)

    def read(self, item: str) -> Values:
        if item in ("none", "0xffff", "65535"):
            return Values.of(self.bits, [self._UNTAGGED])
        blocks = self._ID.read(item).blocks()
        return Values.of(self.bits, blocks=((v, m | 0xF000) for v, m in blocks))

    def write(self, values: Values) -> list[str]:
        ids = ((v, m & 0xFFF) for v, m in values.blocks() if v != self._UNTAGGED)
        items = self._ID.write(Values.of(12, blocks=ids))
        return [*items, "none"] if self._UNTAGGED in values else items

    def blocks(self, values: Values, header: str) -> list[Block]:
        return [
            (0, VLAN_PRESENT)
            if value == self._UNTAGGED
            else (value | VLAN_PRESENT, mask & 0xFFF | VLAN_PRESENT)
            for value, mask in values.blocks()
        ]


class VlanPriority(Number):
    def blocks(self, values: Values, header: str) -> list[Block]:
        return [
            (value << 13 | VLAN_PRESENT, mask << 13 | VLAN_PRESENT)
            for value, mask in super().blocks(values, header)
        ]


class VlanTci(Number):
    def write(self, values: Values) -> list[str]:
        return [
            f"{value:#06x}" if mask == 0xFFFF else f"{value:#06x}/{mask:#06x}"
            for value, mask in values.blocks()
        ]

    def blocks(self, values: Values, header: str) -> list[Block]:
        # Without a tag, all bits read as zero.
        return [
            (value, mask)
            for value, mask in values.blocks()
            if not value or value & VLAN_PRESENT or not mask & VLAN_PRESENT
        ]


class Fragment(Notation):
    """Held as 0 for a whole packet, 1 for a first fragment and 2 for a later one."""

    bits = 2
    _NAMES = {
        "no": ((0, 0), NOT_FRAGMENT),
        "yes": ((1, 2), FRAGMENT),
        "first": ((1, 1), FIRST_FRAGMENT),
        "later": ((2, 2), LATER_FRAGMENT),
        "not_later": ((0, 1), (0, 2)),
    }

    def read(self, item: str) -> Values:
        if item not in self._NAMES:
            raise ValueError(
                f"expected one of {', '.join(self._NAMES)}{suggest(item, self._NAMES)}"
            )
        return Values.of(self.bits, ranges=[self._NAMES[item][0]])

    def write(self, values: Values) -> list[str]:
        names = [n for n, (span, _) in self._NAMES.items() if span in values.ranges]
        return names or ["no", "yes"]

    def blocks(self, values: Values, header: str) -> list[Block]:
        return [b for span, b in self._NAMES.values() if span in values.ranges] or [ANY]


class TcpFlags(Notation):
    """``+syn-ack`` tests two flags, and ``syn|ack`` all of them, as in ovs-ofctl."""

    bits = 12
    _NAMES = ("fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns")

    def read(self, item: str) -> Values:
        if item[:1].isdigit():
            return Number(self.bits, maskable=True).read(item)
        if item[:1] not in ("+", "-"):
            if "+" in item or "-" in item:
                raise ValueError("give every flag a sign, as in +syn+ack or +syn-ack")
            flags = {self._flag(name) for name in item.split("|")}
            return Values.of(self.bits, [sum(flags)])
        signed = re.findall(r"([+-])([^+-]*)", item)
        on = sum({self._flag(name) for sign, name in signed if sign == "+"})
        off = sum({self._flag(name) for sign, name in signed if sign == "-"})
        if on & off:
            raise ValueError("it can never match, as a flag is both set and clear")
        return Values.of(self.bits, blocks=[(on, on | off)])

    def _flag(self, name: str) -> int:
        if name not in self._NAMES:
            raise ValueError(
                f"expected flags, as in +syn-ack, from {', '.join(self._NAMES)}"
                + suggest(name, self._NAMES)
            )
        return 1 << self._NAMES.index(name)

    def write(self, values: Values) -> list[str]:
        return [self._write(value, mask) for value, mask in values.blocks()]

    def _write(self, value: int, mask: int) -> str:
        named = ones(len(self._NAMES))
        flags = [(1 << bit, name) for bit, name in enumerate(self._NAMES)]
        if mask == ones(self.bits) and value <= named:
            return "|".join(name for flag, name in flags if value & flag) or "0"
        if 0 < mask <= named:
            return "".join(
                ("+" if value & flag else "-") + name
                for flag, name in flags
                if mask & flag
            )
        return f"{value:#x}/{mask:#x}"


class Mac(Notation):
    bits = 48
    _FORM = re.compile(r"[0-9a-f]{1,2}([:-][0-9a-f]{1,2}){5}")

    def read(self, item: str) -> Values:
        value, slash, mask = item.partition("/")
        block = self._number(value), self._number(mask) if slash else ones(self.bits)
        return Values.of(self.bits, blocks=[block])

    def _number(self, text: str) -> int:
        if not self._FORM.fullmatch(text):
            raise ValueError(
                "expected a MAC address such as fa:16:3e:00:00:01, "
                "with any mask in the same form"
            )
        return int.from_bytes(bytes(int(part, 16) for part in re.split("[:-]", text)))

    def write(self, values: Values) -> list[str]:
        return [
            value.to_bytes(6).hex(":")
            + ("" if mask == ones(self.bits) else "/" + mask.to_bytes(6).hex(":"))
            for value, mask in values.blocks()
        ]


class Address(Notation):
    """IP addresses. Bit 128 marks IPv6, so that one set can hold both families."""

    bits = 129
    IPV6 = 1 << 128

    def __init__(self, *, ipv4: bool) -> None:
        self.ipv4 = ipv4

    def read(self, item: str) -> Values:
        first, dash, last = item.partition("-")
        if dash:
            low, high = self._number(first), self._number(last)
            if (low ^ high) & self.IPV6:
                raise ValueError("the ends of the range are of different families")
            return _range(self.bits, low, high)
        address, slash, suffix = item.partition("/")
        value = self._number(address)
        free = self._free_bits(suffix, 128 if value & self.IPV6 else 32) if slash else 0
        self._refuse_wildcard(value, free)
        return Values.of(self.bits, blocks=[(value, ones(self.bits) ^ free)])

    def _refuse_wildcard(self, value: int, free: int) -> None:
        """An ACL's 10.0.0.0/0.0.0.255 would take only addresses that end in .0."""
        mask = ones(32) & ~free
        inverted = 0 < mask < ones(32) and not mask & (mask + 1)
        if inverted and 0 < value < self.IPV6 and not value & mask:
            raise ValueError(
                "the mask hides the whole address, like an ACL's wildcard; did you "
                f"mean {self._text(value)}/{32 - mask.bit_length()}?"
            )

    def _number(self, text: str) -> int:
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            example = "10.0.0.1 or 10.0.0.0/24" if self.ipv4 else "2001:db8::/32"
            raise ValueError(f"expected an IP address such as {example}") from None
        if address.version == 6:
            return int(address) | self.IPV6
        if not self.ipv4:
            raise ValueError("expected an IPv6 address; nw_src and nw_dst take IPv4")
        return int(address)

    @staticmethod
    def _free_bits(suffix: str, width: int) -> int:
        if re.fullmatch("[0-9]{1,3}", suffix) and int(suffix) <= width:
            return ones(width - int(suffix))
        family = ipaddress.IPv4Address if width == 32 else ipaddress.IPv6Address
        try:
            return ones(width) ^ int(family(suffix))
        except ValueError:
            raise ValueError(
                f"expected a prefix length from 0 to {width}, or a mask, after the /"
            ) from None

    def write(self, values: Values) -> list[str]:
        items = []
        for low, high in values.ranges:
            prefixes = list(split(low, high, self.bits))
            if len(prefixes) > 3:
                items.append(f"{self._text(low)}-{self._text(high)}")
            else:
                items += map(self._block, prefixes)
        return items + [self._block(block) for block in values.patterns]

    def _block(self, block: Block) -> str:
        value, mask = block
        width = 128 if value & self.IPV6 else 32
        free = ones(self.bits) ^ mask
        if not free:
            return self._text(value)
        if free & (free + 1):
            suffix = self._text(mask & ones(width) | value & self.IPV6)
            return f"{self._text(value)}/{suffix}"
        return f"{self._text(value)}/{width - free.bit_length()}"

    def _text(self, number: int) -> str:
        if not number & self.IPV6:
            return str(ipaddress.IPv4Address(number))
        address = ipaddress.IPv6Address(number ^ self.IPV6)
        # Python's own spelling of these depends on its version.
        mapped = address.ipv4_mapped
        return str(address) if mapped is None else f"::ffff:{mapped}"

    def blocks(self, values: Values, header: str) -> list[Block]:
        family, width = (self.IPV6, 128) if header == "ipv6" else (0, 32)
        return [
            (value & ones(width), mask & ones(width))
            for value, mask in values.blocks()
            if value & self.IPV6 == family
        ]
