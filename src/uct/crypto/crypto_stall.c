/*
 * Damage that no tag can show, because the record never arrives whole: the last record
 * before a silence was dropped or cut short, or its length was raised. Both sides would
 * wait for ever. Filler makes the stream go on, so that a tag fails. Nothing here is a
 * timeout: a slow peer only costs some filler.
 */

#include "crypto.h"

#define UCT_CRYPTO_REVIEW_SEC 1.0

/* One more record follows the last, once nothing arrives: a peer that has exited may
 * still be delivering, and its kernel would answer by dropping the rest. */
static void uct_crypto_conn_review_sending(uct_crypto_conn_t *conn, bool is_quiet)
{
    if (conn->review.sent != uct_crypto_pipe_accepted(&conn->pipe)) {
        conn->review.owes_filler = true;
    } else if (conn->review.owes_filler && is_quiet && uct_crypto_conn_has_room(conn)) {
        conn->review.owes_filler = false;
        uct_crypto_conn_chat(conn, UCT_CRYPTO_MSG_FILLER, NULL, 0);
    }
    conn->review.sent = uct_crypto_pipe_accepted(&conn->pipe);
}

/* A frame that has stopped growing is asked about once. A handshake just starts again.
 * Returns whether nothing has arrived. */
static bool uct_crypto_conn_review_receiving(uct_crypto_conn_t *conn)
{
    const uct_crypto_buf_t *frame = conn->pipe.stream->partial;
    size_t partial                = (frame == NULL) ? 0 : uct_crypto_buf_length(frame);
    bool is_quiet = (conn->review.received == conn->pipe.rx.flow.counter) &&
                    (conn->review.partial == partial);

    if (conn->review.received != conn->pipe.rx.flow.counter) {
        conn->review.asked = false;
    } else if (is_quiet && (partial > 0)) {
        if (conn->state != UCT_CRYPTO_CONN_OPEN) {
            uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_RETRY, NULL);
        } else if (!conn->review.asked && conn->iface->link->says_goodbye) {
            conn->review.asked = true;
            uct_crypto_conn_chat(conn, UCT_CRYPTO_MSG_STALLED, NULL, 0);
        }
    }
    conn->review.received = conn->pipe.rx.flow.counter;
    conn->review.partial  = partial;
    return is_quiet;
}

void uct_crypto_conn_on_stalled(uct_crypto_conn_t *conn)
{
    static uint8_t zeros[UCT_CRYPTO_MAX_FRAME - UCT_CRYPTO_RECORD_OVERHEAD - 1];

    uct_crypto_conn_chat(conn, UCT_CRYPTO_MSG_FILLER, zeros, sizeof(zeros));
}

void uct_crypto_iface_review(uct_crypto_iface_t *iface)
{
    uct_crypto_conn_t *conn;
    bool is_quiet;

    if (ucs_get_time() < iface->next_review) {
        return;
    }

    ucs_list_for_each(conn, &iface->conns, list) {
        if ((conn->state == UCT_CRYPTO_CONN_BACKOFF) ||
            (conn->state > UCT_CRYPTO_CONN_OPEN) || (conn->link_status != UCS_OK)) {
            continue;
        }

        uct_crypto_conn_count_peer(conn);
        is_quiet = uct_crypto_conn_review_receiving(conn);
        if ((conn->state == UCT_CRYPTO_CONN_OPEN) && iface->link->says_goodbye) {
            uct_crypto_conn_review_sending(conn, is_quiet);
        }
    }
    iface->next_review = ucs_get_time() + ucs_time_from_sec(UCT_CRYPTO_REVIEW_SEC);
}
