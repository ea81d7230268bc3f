/* The gate's loop for frames that need no judging. See bypass.py and _relay.pyi.
 *
 * It sends on plain TCP segments of connections that have an open track. Whatever it
 * is not sure of it leaves to Python, so it must never accept more than packet.py.
 */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

enum {
    OFFLOAD = sizeof(struct virtio_net_hdr),
    MACS = 12,
    TAG = 4,
    NETWORK = MACS + 2, /* Linux has taken the tag off. */
    TAG_AND_DIRECTION = 0x2FFF,
    SLOT_BYTES = 2048, /* As in ring.py. */
    TCP = 6,
    TCP_CHECKSUM_AT = 16,
    FIN = 1, SYN = 2, RST = 4, ACK = 16,
};

/* As Track in track.py. */
struct track {
    uint64_t frames, bytes;
    uint32_t next, ack;
    bool open;
};

/* As Cursor in ring.py. */
struct cursor {
    uint32_t offset, cut;
};

/* See _relay.pyi. */
struct inlet {
    int socket;
    Py_buffer ring, cursor, buffer;
};

/* As Linux gives it: behind its offloads, and apart from its tag. */
struct frame {
    uint8_t *data;
    size_t size;
    uint16_t tci, tpid;
};

/* Where the parts of a TCP packet are in its frame. */
struct layout {
    size_t addresses, addresses_size, transport, end;
};

static uint32_t
be16(const uint8_t *at)
{
    return at[0] << 8 | at[1];
}

static uint32_t
be32(const uint8_t *at)
{
    return be16(at) << 16 | be16(at + 2);
}

/* The Internet checksum's sum in the host's byte order, to be taken modulo 0xFFFF. */
static uint64_t
sum(const uint8_t *data, size_t size)
{
    uint64_t total = 0;
    uint32_t word;

    for (; size >= sizeof word; data += sizeof word, size -= sizeof word) {
        memcpy(&word, data, sizeof word);
        total += word;
    }
    word = 0;
    memcpy(&word, data, size);
    return total + word;
}

/* False for options, fragments and extension headers too. */
static bool
find_tcp(const uint8_t *frame, size_t size, struct layout *at)
{
    const uint8_t *ip = frame + NETWORK;

    if (size < NETWORK + 40) {
        return false;
    }
    if (be16(frame + MACS) == 0x0800 && ip[0] == 0x45 && ip[9] == TCP
        && !(be16(ip + 6) & 0x3FFF) && sum(ip, 20) % 0xFFFF == 0) {
        *at = (struct layout){NETWORK + 12, 8, NETWORK + 20, NETWORK + be16(ip + 2)};
    } else if (be16(frame + MACS) == 0x86DD && ip[0] >> 4 == 6 && ip[6] == TCP) {
        *at = (struct layout){NETWORK + 8, 32, NETWORK + 40,
                              NETWORK + 40 + be16(ip + 4)};
    } else {
        return false;
    }
    return at->transport + 20 <= at->end && at->end <= size;
}

static bool
is_intact(const struct virtio_net_hdr *offload, const uint8_t *frame, size_t size,
          const struct layout *at)
{
    size_t length = at->end - at->transport;

    if (offload->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) {
        return offload->csum_start == at->transport
               && offload->csum_offset == TCP_CHECKSUM_AT
               && (!offload->gso_type || at->end == size);
    }
    return !offload->gso_type
           && (sum(frame + at->addresses, at->addresses_size) + htons(TCP)
               + htons(length) + sum(frame + at->transport, length)) % 0xFFFF == 0;
}

static void
advance(uint32_t *known, uint32_t seen)
{
    if (seen - *known < UINT32_C(1) << 31) {
        *known = seen;
    }
}

/* 1 if the frame, behind its offloads, may pass and is counted; -1 on an exception. */
static int
take(PyObject *tracks, uint16_t tci, const uint8_t *data, size_t size)
{
    const uint8_t *frame = data + OFFLOAD, *tcp;
    struct virtio_net_hdr offload;
    struct layout at;
    struct track *track;
    char key[2 + 32 + 4];
    size_t header;
    PyObject *name, *found;
    Py_buffer view;
    int taken;

    if (size < OFFLOAD || !find_tcp(frame, size - OFFLOAD, &at)) {
        return 0;
    }
    size -= OFFLOAD;
    memcpy(&offload, data, OFFLOAD);
    tcp = frame + at.transport;
    header = (tcp[12] >> 4) * 4;
    if (header < 20 || at.transport + header > at.end
        || (tcp[13] & (FIN | SYN | RST | ACK)) != ACK) {
        return 0;
    }

    /* The ports follow the addresses. */
    tci = htons(tci & TAG_AND_DIRECTION);
    memcpy(key, &tci, 2);
    memcpy(key + 2, frame + at.addresses, at.addresses_size + 4);
    name = PyBytes_FromStringAndSize(key, 2 + at.addresses_size + 4);
    if (!name) {
        return -1;
    }
    found = PyDict_GetItem(tracks, name);
    Py_DECREF(name);
    if (!found) {
        return 0;
    }
    if (PyObject_GetBuffer(found, &view, PyBUF_WRITABLE)) {
        return -1;
    }
    track = view.buf;
    taken = view.len == sizeof *track && track->open
            && is_intact(&offload, frame, size, &at);
    if (taken) {
        track->frames++;
        track->bytes += size + TAG;
        advance(&track->next, be32(tcp + 4) + (at.end - at.transport - header));
        advance(&track->ack, be32(tcp + 8));
    }
    PyBuffer_Release(&view);
    return taken;
}

static bool
send_tagged(int outlet, const struct frame *frame)
{
    uint16_t tag[] = {htons(frame->tpid), htons(frame->tci)};
    struct virtio_net_hdr offload;
    struct iovec parts[] = {
        {&offload, OFFLOAD},
        {frame->data + OFFLOAD, MACS},
        {tag, TAG},
        {frame->data + OFFLOAD + MACS, frame->size - OFFLOAD - MACS},
    };
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};

    memcpy(&offload, frame->data, OFFLOAD);
    offload.flags &= VIRTIO_NET_HDR_F_NEEDS_CSUM;
    offload.hdr_len = 0;
    offload.csum_start += TAG;
    return sendmsg(outlet, &message, 0) >= 0;
}

static bool
read_queue(const struct inlet *inlet, struct frame *frame)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(struct tpacket_auxdata))];
    } control;
    struct iovec whole = {inlet->buffer.buf, inlet->buffer.len};
    struct msghdr message = {.msg_iov = &whole, .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    struct tpacket_auxdata side;
    ssize_t size;

    /* That the link went down is told once, in the place of a frame. */
    do {
        size = recvmsg(inlet->socket, &message, MSG_DONTWAIT);
    } while (size < 0 && errno == ENETDOWN);
    if (size < 0 || !CMSG_FIRSTHDR(&message)) {
        return false;
    }
    memcpy(&side, CMSG_DATA(&control.header), sizeof side);
    *frame = (struct frame){whole.iov_base, size, side.tp_vlan_tci, side.tp_vlan_tpid};
    return true;
}

static struct tpacket2_hdr *
current_slot(const struct inlet *inlet)
{
    const struct cursor *cursor = inlet->cursor.buf;

    return (void *) ((uint8_t *) inlet->ring.buf + cursor->offset);
}

static void
free_slot(const struct inlet *inlet)
{
    struct cursor *cursor = inlet->cursor.buf;

    __atomic_store_n(&current_slot(inlet)->tp_status, TP_STATUS_KERNEL,
                     __ATOMIC_RELEASE);
    cursor->offset = (cursor->offset + SLOT_BYTES) % inlet->ring.len;
}

/* The frame is valid until `free_slot`. */
static bool
read_ring(const struct inlet *inlet, struct frame *frame)
{
    struct cursor *cursor = inlet->cursor.buf;
    struct tpacket2_hdr *slot = current_slot(inlet);
    uint32_t status = __atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE);

    if (!(status & TP_STATUS_USER)) {
        return false;
    }
    if (slot->tp_snaplen == slot->tp_len) {
        *frame = (struct frame){(uint8_t *) slot + slot->tp_mac - OFFLOAD,
                                OFFLOAD + slot->tp_len, slot->tp_vlan_tci,
                                slot->tp_vlan_tpid};
        return true;
    }
    if (status & TP_STATUS_COPY && read_queue(inlet, frame)) {
        return true;
    }
    cursor->cut++;
    free_slot(inlet);
    return false;
}

static PyObject *
relay(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct frame frame = {0};
    struct inlet inlet;
    int outlet, most, taken = 0;
    PyObject *tracks;

    if (!PyArg_ParseTuple(args, "O!(iw*w*w*)ii", &PyDict_Type, &tracks, &inlet.socket,
                          &inlet.ring, &inlet.cursor, &inlet.buffer, &outlet, &most)) {
        return NULL;
    }
    while (!frame.size && most-- > 0
           && (inlet.ring.len ? read_ring : read_queue)(&inlet, &frame)) {
        taken = take(tracks, frame.tci, frame.data, frame.size);
        if (taken == 1 && send_tagged(outlet, &frame)) {
            frame.size = 0;
        }
        if (inlet.ring.len) {
            memmove(inlet.buffer.buf, frame.data, frame.size);
            free_slot(&inlet);
        }
    }
    PyBuffer_Release(&inlet.ring);
    PyBuffer_Release(&inlet.cursor);
    PyBuffer_Release(&inlet.buffer);
    if (taken < 0) {
        return NULL;
    }
    return Py_BuildValue("nHHO", (Py_ssize_t) frame.size, frame.tci, frame.tpid,
                         taken ? Py_True : Py_False);
}

static PyObject *
takes(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *tracks;
    Py_buffer data;
    uint16_t tci;
    int taken;

    if (!PyArg_ParseTuple(args, "O!Hy*", &PyDict_Type, &tracks, &tci, &data)) {
        return NULL;
    }
    taken = take(tracks, tci, data.buf, data.len);
    PyBuffer_Release(&data);
    return taken < 0 ? NULL : PyBool_FromLong(taken);
}

static PyMethodDef functions[] = {
    {"relay", relay, METH_VARARGS, NULL},
    {"takes", takes, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {
    PyModuleDef_HEAD_INIT, .m_name = "_relay", .m_methods = functions,
};

PyMODINIT_FUNC
PyInit__relay(void)
{
    return PyModuleDef_Init(&module);
}
