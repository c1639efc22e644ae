/*
 * Frames that do not fit one message of the inner transport. The sender seals one into
 * a slot of its registered pool and announces it. The receiver reads it into a slot of
 * its own, by RDMA, and releases both once the frame has been opened.
 *
 * Nothing here can deadlock. A receiving slot is freed by local progress alone.
 * A sending slot needs the peer, but a stream may hold only part of the pool, and
 * when slow peers hold all of it, frames travel as plain messages instead.
 */

#include "inner.h"

#define UCT_CRYPTO_POOL_SIZE (UCT_CRYPTO_SLOTS * UCT_CRYPTO_SLOT_SIZE)
#define UCT_CRYPTO_NO_POOL   (-2)

/* Puts the body of a frame on a cache line. */
#define UCT_CRYPTO_SLOT_OFFSET   (64 - UCT_CRYPTO_HEADER_LEN)
#define UCT_CRYPTO_SLOT_CAPACITY (UCT_CRYPTO_SLOT_SIZE - UCT_CRYPTO_SLOT_OFFSET)

/* A staged frame on the receiving side. Its data is NULL until a read starts. */
typedef struct {
    uct_crypto_buf_t super;
    uct_crypto_inner_t *link;
    uct_completion_t read;
    int local_slot; /* or -1 */
    uint8_t remote_slot;
    bool complete;
} uct_crypto_fetch_t;

static uint64_t uct_crypto_slot_address(uint64_t pool, unsigned slot)
{
    return pool + (slot * UCT_CRYPTO_SLOT_SIZE) + UCT_CRYPTO_SLOT_OFFSET;
}

/* Returns a slot, or -1 if none is free, or NO_POOL if its memory cannot be had. */
static int uct_crypto_staging_take(uct_crypto_inner_t *link,
                                   uct_crypto_staging_t *staging)
{
    int slot;

    if ((staging->memory.address == NULL) &&
        (uct_iface_mem_alloc(link->iface, UCT_CRYPTO_POOL_SIZE,
                             UCT_MD_MEM_ACCESS_ALL | UCT_MD_MEM_FLAG_LOCK,
                             "crypto_staging", &staging->memory) != UCS_OK)) {
        staging->memory.address = NULL;
        return UCT_CRYPTO_NO_POOL;
    }

    /* The lowest, which is the likeliest to be in the cache. */
    slot = __builtin_ffs((int)(staging->free & link->slot_mask)) - 1;
    if (slot >= 0) {
        staging->free &= ~UCS_BIT(slot);
    }
    return slot;
}

static uint8_t *uct_crypto_staging_data(const uct_crypto_staging_t *staging,
                                        unsigned slot)
{
    return (uint8_t *)uct_crypto_slot_address((uintptr_t)staging->memory.address, slot);
}

static void uct_crypto_slot_release(uct_crypto_buf_t *buf)
{
    uct_crypto_slot_t *slot = ucs_derived_of(buf, uct_crypto_slot_t);

    slot->link->tx.free |= UCS_BIT(slot - slot->link->slots);
}

uct_crypto_buf_t *uct_crypto_staging_alloc(uct_crypto_stream_t *stream, size_t length)
{
    uct_crypto_inner_t *link = uct_crypto_inner(stream->link);
    int slot                 = -1;

    if ((length > link->super.piece) && (length <= UCT_CRYPTO_SLOT_CAPACITY) &&
        link->may_stage) {
        slot            = uct_crypto_staging_take(link, &link->tx);
        link->may_stage = (slot != UCT_CRYPTO_NO_POOL);
    }

    if (slot < 0) {
        return uct_crypto_buf_get(stream->link->buffers, length);
    }

    link->slots[slot] = (uct_crypto_slot_t){
            .super = {.data     = uct_crypto_staging_data(&link->tx, slot),
                      .capacity = UCT_CRYPTO_SLOT_CAPACITY,
                      .refcount = 1,
                      .release  = uct_crypto_slot_release},
            .link  = link};
    return &link->slots[slot].super;
}

static void uct_crypto_staging_send_pool(uct_crypto_inner_t *link,
                                         uct_crypto_inner_stream_t *stream)
{
    uint64_t address      = htole64((uintptr_t)link->tx.memory.address);
    uct_crypto_buf_t *buf = uct_crypto_buf_get(link->super.buffers,
                                               sizeof(address) + link->rkey_length);

    if (buf != NULL) {
        uct_crypto_buf_append(buf, &address, sizeof(address));
        if (uct_md_mkey_pack(link->md, link->tx.memory.memh, buf->data + buf->end) !=
            UCS_OK) {
            uct_crypto_inner_route_fail(stream->route, UCS_ERR_IO_ERROR);
        }
        buf->end += link->rkey_length;
    }

    stream->pool_sent = true;
    uct_crypto_inner_post(stream, UCT_CRYPTO_INNER_POOL, buf);
}

void uct_crypto_staging_send(uct_crypto_stream_t *super, uct_crypto_buf_t *buf)
{
    uct_crypto_inner_stream_t *stream = uct_crypto_inner_stream(super);
    uct_crypto_inner_t *link          = uct_crypto_inner(super->link);
    uct_crypto_inner_staged_t staged;

    if (buf->release == NULL) {
        uct_crypto_inner_post(stream, UCT_CRYPTO_INNER_DATA, buf);
        return;
    }

    if (!stream->pool_sent) {
        uct_crypto_staging_send_pool(link, stream);
    }

    staged.length = htole32(buf->end);
    staged.slot   = ucs_derived_of(buf, uct_crypto_slot_t) - link->slots;
    stream->lent |= UCS_BIT(staged.slot);
    uct_crypto_inner_signal(stream, UCT_CRYPTO_INNER_STAGED, &staged, sizeof(staged));
}

bool uct_crypto_staging_on_release(uct_crypto_inner_stream_t *stream, uint8_t *data,
                                   size_t length)
{
    uct_crypto_inner_t *link = uct_crypto_inner(stream->super.link);
    unsigned slot            = (length == 1) ? data[0] : UCT_CRYPTO_SLOTS;

    if ((slot >= UCT_CRYPTO_SLOTS) || !(stream->lent & UCS_BIT(slot))) {
        return false;
    }

    stream->lent &= ~UCS_BIT(slot);
    uct_crypto_buf_put(&link->slots[slot].super);
    link->super.events->writable(stream->super.owner);
    return true;
}

bool uct_crypto_staging_on_pool(uct_crypto_inner_stream_t *stream, uint8_t *data,
                                size_t length)
{
    uct_crypto_inner_t *link = uct_crypto_inner(stream->super.link);
    uint8_t rkey[link->rkey_length + 1];
    uint64_t address;

    if (!stream->super.authenticated || stream->pool_known ||
        (link->fetch_mode == UCT_CRYPTO_FETCH_NONE) ||
        (length != sizeof(address) + link->rkey_length)) {
        return false;
    }

    /* That of posix ends in a path, which UCT reads up to a zero. */
    memcpy(rkey, data + sizeof(address), link->rkey_length);
    rkey[link->rkey_length] = '\0';
    if (uct_rkey_unpack(link->md->component, rkey, &stream->pool_rkey) != UCS_OK) {
        return false;
    }

    memcpy(&address, data, sizeof(address));
    stream->pool_address = le64toh(address);
    stream->pool_known   = true;
    return true;
}

/* NULL once the stream is closed: a read can outlive it. */
static uct_crypto_inner_stream_t *
uct_crypto_fetch_stream(const uct_crypto_fetch_t *fetch)
{
    uct_crypto_inner_stream_t *stream = uct_crypto_table_get(&fetch->link->streams,
                                                             fetch->super.stream_id);

    return ((stream != NULL) && !stream->ended) ? stream : NULL;
}

static void uct_crypto_fetch_release(uct_crypto_buf_t *buf)
{
    uct_crypto_fetch_t *fetch         = ucs_derived_of(buf, uct_crypto_fetch_t);
    uct_crypto_inner_stream_t *stream = uct_crypto_fetch_stream(fetch);

    if (fetch->local_slot >= 0) {
        fetch->link->rx.free |= UCS_BIT(fetch->local_slot);
    }
    if (stream != NULL) {
        uct_crypto_inner_signal(stream, UCT_CRYPTO_INNER_RELEASE, &fetch->remote_slot,
                                1);
    }
    ucs_mpool_put(fetch);
}

static void uct_crypto_fetch_done(uct_completion_t *read)
{
    uct_crypto_fetch_t *fetch = ucs_container_of(read, uct_crypto_fetch_t, read);
    uct_crypto_inner_stream_t *stream = uct_crypto_fetch_stream(fetch);

    fetch->complete = (read->status == UCS_OK);
    if ((stream != NULL) && fetch->complete) {
        uct_crypto_list_join(&fetch->link->stalled, &stream->stalled);
    } else if (stream != NULL) {
        uct_crypto_inner_route_fail(stream->route, read->status);
    }
    uct_crypto_buf_put(&fetch->super);
}

static ucs_status_t uct_crypto_fetch_read(uct_crypto_inner_stream_t *stream,
                                          uct_crypto_fetch_t *fetch, uint64_t address)
{
    uct_crypto_inner_t *link = fetch->link;
    ucs_status_t status;
    uct_iov_t iov;
    int slot;

    if (!uct_crypto_inner_route_ready(stream->route)) {
        return UCS_ERR_NO_RESOURCE;
    }

    slot = uct_crypto_staging_take(link, &link->rx);
    if (slot < 0) {
        return (slot == UCT_CRYPTO_NO_POOL) ? UCS_ERR_NO_MEMORY : UCS_ERR_NO_RESOURCE;
    }

    iov         = (uct_iov_t){.buffer = uct_crypto_staging_data(&link->rx, slot),
                              .length = fetch->super.end,
                              .memh   = link->rx.memory.memh,
                              .count  = 1};
    fetch->read = (uct_completion_t){.func = uct_crypto_fetch_done, .count = 1};
    status      = uct_ep_get_zcopy(stream->route->ep, &iov, 1, address,
                                   stream->pool_rkey.rkey, &fetch->read);
    if (UCS_STATUS_IS_ERR(status)) {
        link->rx.free |= UCS_BIT(slot); /* what we lack may depend on this peer */
    } else {
        fetch->local_slot = slot;
        fetch->super.data = iov.buffer;
        fetch->super.refcount += (status == UCS_INPROGRESS);
    }
    return status;
}

/* Returns false if it has to be tried again. */
static bool uct_crypto_fetch_start(uct_crypto_inner_stream_t *stream,
                                   uct_crypto_fetch_t *fetch)
{
    uint64_t address = uct_crypto_slot_address(stream->pool_address,
                                               fetch->remote_slot);
    ucs_status_t status;

    if (fetch->link->fetch_mode == UCT_CRYPTO_FETCH_MAP) {
        status = uct_rkey_ptr(fetch->link->md->component, &stream->pool_rkey, address,
                              (void **)&fetch->super.data);
    } else {
        status = uct_crypto_fetch_read(stream, fetch, address);
    }

    fetch->complete = (status == UCS_OK);
    if (UCS_STATUS_IS_ERR(status) && (status != UCS_ERR_NO_RESOURCE)) {
        uct_crypto_inner_end(stream, status,
                             "cannot read a staged frame. Check that 'ulimit -l' "
                             "allows 17 MiB more locked memory per device");
    }
    return !UCS_STATUS_IS_ERR(status);
}

static uct_crypto_fetch_t *uct_crypto_as_fetch(uct_crypto_buf_t *buf)
{
    return (buf->kind == UCT_CRYPTO_INNER_STAGED)
                   ? ucs_derived_of(buf, uct_crypto_fetch_t)
                   : NULL;
}

/* Starts reads, in order, and delivers what is no longer behind one. */
void uct_crypto_staging_advance(uct_crypto_inner_stream_t *stream)
{
    uct_crypto_inner_t *link = uct_crypto_inner(stream->super.link);
    uct_crypto_fetch_t *fetch;
    uct_crypto_buf_t *buf;

    uct_crypto_list_leave(&stream->stalled);
    if (stream->ended) {
        return;
    }

    ucs_queue_for_each(buf, &stream->arrivals, queue) {
        fetch = uct_crypto_as_fetch(buf);
        if ((fetch != NULL) && (buf->data == NULL) &&
            !uct_crypto_fetch_start(stream, fetch)) {
            uct_crypto_list_join(&link->stalled, &stream->stalled);
            break;
        }
    }

    while ((buf = uct_crypto_buf_head(&stream->arrivals)) != NULL) {
        fetch = uct_crypto_as_fetch(buf);
        if ((fetch != NULL) && !fetch->complete) {
            break;
        }

        ucs_queue_pull_non_empty(&stream->arrivals);
        uct_crypto_inner_arrive(stream, buf->kind, buf->data, buf->end, buf);
        uct_crypto_buf_put(buf);
    }
}

bool uct_crypto_staging_on_staged(uct_crypto_inner_stream_t *stream, uint8_t *data,
                                  size_t length)
{
    uct_crypto_inner_t *link = uct_crypto_inner(stream->super.link);
    uct_crypto_inner_staged_t staged;
    uct_crypto_fetch_t *fetch;

    if (!stream->pool_known || (stream->super.partial != NULL) ||
        (length != sizeof(staged))) {
        return false;
    }

    memcpy(&staged, data, sizeof(staged));
    length = le32toh(staged.length);
    if ((staged.slot >= UCT_CRYPTO_SLOTS) || (length <= UCT_CRYPTO_MIN_PIECE) ||
        (length > UCT_CRYPTO_SLOT_CAPACITY)) {
        return false;
    }

    fetch = ucs_mpool_get(&link->fetches);
    if (fetch == NULL) {
        uct_crypto_inner_end(stream, UCS_ERR_NO_MEMORY, "out of memory");
        return true;
    }

    *fetch = (uct_crypto_fetch_t){.super       = {.end       = length,
                                                  .refcount  = 1,
                                                  .release   = uct_crypto_fetch_release,
                                                  .stream_id = stream->id,
                                                  .kind      = UCT_CRYPTO_INNER_STAGED},
                                  .link        = link,
                                  .local_slot  = -1,
                                  .remote_slot = staged.slot};
    ucs_queue_push(&stream->arrivals, &fetch->super.queue);
    uct_crypto_staging_advance(stream);
    return true;
}

void uct_crypto_staging_forget(uct_crypto_inner_stream_t *stream)
{
    uct_crypto_inner_t *link = uct_crypto_inner(stream->super.link);

    uct_crypto_list_leave(&stream->stalled);
    uct_crypto_buf_drop_all(&stream->arrivals);
    link->tx.free |= stream->lent;
    if (stream->pool_known) {
        uct_rkey_release(link->md->component, &stream->pool_rkey);
    }
}

ucs_status_t uct_crypto_staging_init(uct_crypto_inner_t *link, unsigned slots)
{
    uct_md_attr_t md_attr;
    ucs_status_t status = uct_md_query(link->md, &md_attr);

    if (status != UCS_OK) {
        return status;
    }

    if ((link->attr.cap.flags & UCT_IFACE_FLAG_GET_ZCOPY) &&
        (link->attr.cap.get.max_zcopy >= UCT_CRYPTO_SLOT_SIZE)) {
        link->fetch_mode = UCT_CRYPTO_FETCH_GET;
    } else if (ucs_test_all_flags(md_attr.cap.flags,
                                  UCT_MD_FLAG_RKEY_PTR | UCT_MD_FLAG_ALLOC)) {
        link->fetch_mode = UCT_CRYPTO_FETCH_MAP;
    }

    link->may_stage = (link->fetch_mode != UCT_CRYPTO_FETCH_NONE);
    if (link->may_stage) {
        link->super.attr.cap.am.max_bcopy =
                UCT_CRYPTO_SLOT_CAPACITY; /* one message too */
    }

    link->rkey_length = md_attr.rkey_packed_size;
    link->slot_mask   = UCS_MASK(slots);
    link->tx.free     = UINT32_MAX;
    link->rx.free     = UINT32_MAX;
    return uct_crypto_mpool_init(&link->fetches, sizeof(uct_crypto_fetch_t),
                                 UCT_CRYPTO_SLOTS, "crypto_fetches");
}

/* Call once the inner iface is closed, so that no read is in progress. */
void uct_crypto_staging_cleanup(uct_crypto_inner_t *link)
{
    if (link->tx.memory.address != NULL) {
        uct_iface_mem_free(&link->tx.memory);
    }
    if (link->rx.memory.address != NULL) {
        uct_iface_mem_free(&link->rx.memory);
    }
    ucs_mpool_cleanup(&link->fetches, 0);
}
