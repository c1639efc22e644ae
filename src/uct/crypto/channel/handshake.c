#include "handshake.h"

#include <endian.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#define UCT_CRYPTO_TLS_SUITE    "TLS_AES_256_GCM_SHA384"
#define UCT_CRYPTO_TLS_SUITE_ID "\x13\x02"
#define UCT_CRYPTO_TLS_GROUP    "P-256"

/* Each side receives at most two flights. */
#define UCT_CRYPTO_MAX_STEPS 2

struct uct_crypto_credentials {
    SSL_CTX *ssl_ctx;
    const uint8_t *psk;
    const uct_crypto_suite_t *suite;
};

struct uct_crypto_handshake {
    const uct_crypto_credentials_t *credentials;
    SSL *ssl;
    unsigned steps;
    bool named_us;
    uct_crypto_refusal_t refusal;   /* what an acceptor says if it fails */
    uct_crypto_identity_t identity; /* an acceptor learns only `initiator` */
};

static const char *const uct_crypto_refusal_texts[] = {
        [UCT_CRYPTO_REFUSAL_KEY] =
                "the peer has a different key. Put the same key file on every "
                "host, for example with 'ucx-crypto keygen --hosts'",
        [UCT_CRYPTO_REFUSAL_VERSION] =
                "the peer speaks another version of the protocol. Install the "
                "same release of ucx-crypto on every host",
        [UCT_CRYPTO_REFUSAL_CIPHER] =
                "the peer uses another cipher. Give UCX_CRYPTO_CIPHER the same "
                "value on every host",
        [UCT_CRYPTO_REFUSAL_REKEY] = "the peer changes keys at another interval. Give "
                                     "UCX_CRYPTO_REKEY the same value on every host",
        [UCT_CRYPTO_REFUSAL_TARGET] =
                "the connection reached another process than the one it was "
                "meant for. Set UCX_NET_DEVICES to a network on which every "
                "host has its own address",
        [UCT_CRYPTO_REFUSAL_LAST] =
                "the peer did not complete the handshake with the key. Check "
                "that nothing on the network intercepts or alters connections",
};

static const char uct_crypto_certificate_text[] =
        "the peer offered a certificate instead of the key, so it is not part "
        "of this job. Remove any TLS proxy between the hosts";

/* With SSL_VERIFY_PEER, libssl wants one, the same in the context and the session.
 * It is not sent. */
static const unsigned char uct_crypto_id_context[] = "ucx-crypto";

static SSL_SESSION *uct_crypto_psk_session(SSL *ssl)
{
    const uct_crypto_handshake_t *handshake = SSL_get_app_data(ssl);
    const SSL_CIPHER *suite                 = SSL_CIPHER_find(
                            ssl, (const unsigned char *)UCT_CRYPTO_TLS_SUITE_ID);
    SSL_SESSION *session = SSL_SESSION_new();

    if ((session == NULL) || (suite == NULL) ||
        !SSL_SESSION_set1_master_key(session, handshake->credentials->psk,
                                     UCT_CRYPTO_PSK_LEN) ||
        !SSL_SESSION_set1_id_context(session, uct_crypto_id_context,
                                     sizeof(uct_crypto_id_context)) ||
        !SSL_SESSION_set_cipher(session, suite) ||
        !SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION)) {
        SSL_SESSION_free(session);
        return NULL;
    }
    return session;
}

static int uct_crypto_psk_offer(SSL *ssl, const EVP_MD *md, const unsigned char **id_p,
                                size_t *length_p, SSL_SESSION **session_p)
{
    const uct_crypto_handshake_t *handshake = SSL_get_app_data(ssl);

    *id_p      = (const unsigned char *)&handshake->identity;
    *length_p  = sizeof(handshake->identity);
    *session_p = uct_crypto_psk_session(ssl);
    return *session_p != NULL;
}

/* Nothing is proven yet: libssl checks the binder after this returns. */
static int uct_crypto_psk_find(SSL *ssl, const unsigned char *id, size_t length,
                               SSL_SESSION **session_p)
{
    uct_crypto_handshake_t *handshake    = SSL_get_app_data(ssl);
    uct_crypto_identity_t *own           = &handshake->identity;
    const uct_crypto_identity_t *offered = (const void *)id;

    *session_p          = NULL;
    handshake->named_us = (length == sizeof(*own)) && (offered->target == own->target);
    if ((length != sizeof(*own)) || (offered->version != own->version)) {
        handshake->refusal = UCT_CRYPTO_REFUSAL_VERSION;
    } else if (offered->target != own->target) {
        handshake->refusal = UCT_CRYPTO_REFUSAL_TARGET;
    } else if (offered->cipher != own->cipher) {
        handshake->refusal = UCT_CRYPTO_REFUSAL_CIPHER;
    } else if (offered->rekey_log2 != own->rekey_log2) {
        handshake->refusal = UCT_CRYPTO_REFUSAL_REKEY;
    } else {
        own->initiator = offered->initiator;
        *session_p     = uct_crypto_psk_session(ssl);
    }
    return *session_p != NULL;
}

/* Some builds of OpenSSL 3.5 write the secrets of every context to the file that
 * SSLKEYLOGFILE names while the context is created. No call turns that off. */
static SSL_CTX *uct_crypto_ssl_ctx_new(void)
{
    const char *value = getenv("SSLKEYLOGFILE");
    SSL_CTX *ctx      = NULL;
    char *saved;

    if (value == NULL) {
        return SSL_CTX_new(TLS_method());
    }

    saved = strdup(value);
    if ((saved != NULL) && (setenv("SSLKEYLOGFILE", "", 1) == 0)) {
        ctx = SSL_CTX_new(TLS_method());
        setenv("SSLKEYLOGFILE", saved, 1);
    }
    free(saved);
    return ctx;
}

/* Overrides all that openssl.cnf could have loosened. */
static bool uct_crypto_ssl_ctx_configure(SSL_CTX *ctx)
{
    X509_STORE *nobody = X509_STORE_new();

    if (nobody == NULL) {
        return false;
    }

    /* With no trusted issuer, a peer that offers a certificate fails. */
    SSL_CTX_set_cert_store(ctx, nobody);
    SSL_CTX_set_verify(ctx, SSL_VERIFY_PEER, NULL);
    SSL_CTX_clear_options(ctx, SSL_CTX_get_options(ctx));
    SSL_CTX_set_options(ctx, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
    SSL_CTX_set_session_cache_mode(ctx, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_use_session_callback(ctx, uct_crypto_psk_offer);
    SSL_CTX_set_psk_find_session_callback(ctx, uct_crypto_psk_find);
    return SSL_CTX_set_session_id_context(ctx, uct_crypto_id_context,
                                          sizeof(uct_crypto_id_context)) &&
           SSL_CTX_set0_verify_cert_store(ctx, NULL) &&
           SSL_CTX_set_min_proto_version(ctx, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(ctx, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(ctx, UCT_CRYPTO_TLS_SUITE) &&
           SSL_CTX_set1_groups_list(ctx, UCT_CRYPTO_TLS_GROUP) &&
           SSL_CTX_set_num_tickets(ctx, 0) && SSL_CTX_set_block_padding(ctx, 0) &&
           SSL_CTX_set_max_early_data(ctx, 0) &&
           SSL_CTX_set_recv_max_early_data(ctx, 0);
}

uct_crypto_credentials_t *uct_crypto_credentials_create(const uint8_t *psk,
                                                        const uct_crypto_suite_t *suite)
{
    uct_crypto_credentials_t *credentials = malloc(sizeof(*credentials));

    if (credentials == NULL) {
        return NULL;
    }

    *credentials = (uct_crypto_credentials_t){uct_crypto_ssl_ctx_new(), psk, suite};
    if ((credentials->ssl_ctx == NULL) ||
        !uct_crypto_ssl_ctx_configure(credentials->ssl_ctx)) {
        uct_crypto_credentials_destroy(credentials);
        return NULL;
    }
    return credentials;
}

void uct_crypto_credentials_destroy(uct_crypto_credentials_t *credentials)
{
    SSL_CTX_free(credentials->ssl_ctx);
    free(credentials);
}

static uct_crypto_handshake_t *
uct_crypto_handshake_create(const uct_crypto_credentials_t *credentials,
                            uint64_t initiator, uint64_t target,
                            void (*set_role)(SSL *))
{
    uct_crypto_handshake_t *handshake = malloc(sizeof(*handshake));
    SSL *ssl                          = SSL_new(credentials->ssl_ctx);
    BIO *in                           = BIO_new(BIO_s_mem());
    BIO *out                          = BIO_new(BIO_s_mem());

    if ((handshake == NULL) || (ssl == NULL) || (in == NULL) || (out == NULL) ||
        !SSL_set_app_data(ssl, handshake)) {
        BIO_free(out);
        BIO_free(in);
        SSL_free(ssl);
        free(handshake);
        return NULL;
    }

    SSL_set_bio(ssl, in, out);
    set_role(ssl);
    *handshake = (uct_crypto_handshake_t){
            .credentials = credentials,
            .ssl         = ssl,
            .refusal     = UCT_CRYPTO_REFUSAL_KEY,
            .identity    = {.version    = UCT_CRYPTO_WIRE_VERSION,
                            .cipher     = credentials->suite->cipher,
                            .rekey_log2 = credentials->suite->rekey_log2,
                            .initiator  = htole64(initiator),
                            .target     = htole64(target)}};
    return handshake;
}

uct_crypto_handshake_t *
uct_crypto_handshake_initiate(const uct_crypto_credentials_t *credentials,
                              uint64_t own_id, uint64_t target_id)
{
    return uct_crypto_handshake_create(credentials, own_id, target_id,
                                       SSL_set_connect_state);
}

uct_crypto_handshake_t *
uct_crypto_handshake_accept(const uct_crypto_credentials_t *credentials,
                            uint64_t own_id)
{
    return uct_crypto_handshake_create(credentials, 0, own_id, SSL_set_accept_state);
}

void uct_crypto_handshake_destroy(uct_crypto_handshake_t *handshake)
{
    if (handshake != NULL) {
        SSL_free(handshake->ssl);
        free(handshake);
    }
}

/* Call only after SSL_do_handshake() has succeeded: the exporter also answers
 * earlier, even for a replayed hello. */
static bool uct_crypto_handshake_export(uct_crypto_handshake_t *handshake,
                                        uct_crypto_flow_t *tx, uct_crypto_flow_t *rx)
{
    const uct_crypto_suite_t *suite = handshake->credentials->suite;
    SSL *ssl                        = handshake->ssl;
    int is_acceptor                 = SSL_is_server(ssl);
    uint8_t secrets[2][UCT_CRYPTO_SECRET_LEN]; /* the initiator's comes first */
    EVP_PKEY *share = NULL;
    bool ok;

    /* "Reused" means that the pre-shared key authenticated the handshake, and
     * the peer's key share that it has forward secrecy. */
    ok = SSL_session_reused(ssl) && SSL_get_peer_tmp_key(ssl, &share) &&
         (SSL_export_keying_material(
                  ssl, secrets[0], sizeof(secrets), UCT_CRYPTO_EXPORTER_LABEL,
                  sizeof(UCT_CRYPTO_EXPORTER_LABEL) - 1, NULL, 0, 0) > 0) &&
         uct_crypto_flow_init(tx, suite, secrets[is_acceptor]) &&
         uct_crypto_flow_init(rx, suite, secrets[!is_acceptor]);

    EVP_PKEY_free(share);
    OPENSSL_cleanse(secrets, sizeof(secrets));
    return ok;
}

static uct_crypto_handshake_status_t
uct_crypto_handshake_advance(uct_crypto_handshake_t *handshake, const uint8_t *frame,
                             size_t length)
{
    int body_length = (int)length - UCT_CRYPTO_HEADER_LEN;
    int result;

    if ((frame != NULL) &&
        ((body_length <= 0) || (++handshake->steps > UCT_CRYPTO_MAX_STEPS) ||
         (uct_crypto_frame_kind(frame) != UCT_CRYPTO_FRAME_HANDSHAKE) ||
         (uct_crypto_frame_length(frame) != length) ||
         (BIO_write(SSL_get_rbio(handshake->ssl), frame + UCT_CRYPTO_HEADER_LEN,
                    body_length) != body_length))) {
        return UCT_CRYPTO_HANDSHAKE_FAILED;
    }

    ERR_clear_error(); /* SSL_get_error() would take an old entry for ours */
    result = SSL_do_handshake(handshake->ssl);
    if (result == 1) {
        return UCT_CRYPTO_HANDSHAKE_DONE;
    }

    /* A frame holds a whole flight, so one that draws no answer is broken. */
    return ((SSL_get_error(handshake->ssl, result) == SSL_ERROR_WANT_READ) &&
            (BIO_pending(SSL_get_wbio(handshake->ssl)) > 0))
                   ? UCT_CRYPTO_HANDSHAKE_MORE
                   : UCT_CRYPTO_HANDSHAKE_FAILED;
}

static void uct_crypto_handshake_explain(const uct_crypto_handshake_t *handshake,
                                         const uint8_t *frame, size_t length,
                                         uct_crypto_handshake_output_t *output)
{
    unsigned refusal = UCT_CRYPTO_REFUSAL_LAST;

    if (SSL_is_server(handshake->ssl)) {
        refusal = handshake->refusal;
        uct_crypto_frame_start(output->frame, UCT_CRYPTO_FRAME_REFUSAL, 1);
        output->frame[UCT_CRYPTO_HEADER_LEN] = refusal;
        output->length                       = UCT_CRYPTO_HEADER_LEN + 1;
    } else if ((length == UCT_CRYPTO_HEADER_LEN + 1) &&
               (uct_crypto_frame_kind(frame) == UCT_CRYPTO_FRAME_REFUSAL) &&
               (frame[UCT_CRYPTO_HEADER_LEN] < refusal)) {
        refusal = frame[UCT_CRYPTO_HEADER_LEN];
    }

    output->meant_for_us = handshake->named_us;
    output->failure      = (SSL_get_verify_result(handshake->ssl) == X509_V_OK)
                                   ? uct_crypto_refusal_texts[refusal]
                                   : uct_crypto_certificate_text;
}

uct_crypto_handshake_status_t
uct_crypto_handshake_step(uct_crypto_handshake_t *handshake, const uint8_t *frame,
                          size_t length, uct_crypto_flow_t *tx, uct_crypto_flow_t *rx,
                          uct_crypto_handshake_output_t *output)
{
    uct_crypto_handshake_status_t status;
    int written;

    output->length = 0;
    status         = uct_crypto_handshake_advance(handshake, frame, length);
    if ((status == UCT_CRYPTO_HANDSHAKE_FAILED) ||
        ((status == UCT_CRYPTO_HANDSHAKE_DONE) &&
         !uct_crypto_handshake_export(handshake, tx, rx))) {
        uct_crypto_handshake_explain(handshake, frame, length, output);
        ERR_clear_error(); /* the application shares this thread's queue */
        return UCT_CRYPTO_HANDSHAKE_FAILED;
    }

    written = BIO_read(SSL_get_wbio(handshake->ssl),
                       output->frame + UCT_CRYPTO_HEADER_LEN,
                       sizeof(output->frame) - UCT_CRYPTO_HEADER_LEN);
    if (written > 0) {
        uct_crypto_frame_start(output->frame, UCT_CRYPTO_FRAME_HANDSHAKE, written);
        output->length = UCT_CRYPTO_HEADER_LEN + written;
    }

    if (status == UCT_CRYPTO_HANDSHAKE_DONE) {
        output->peer_id = le64toh(SSL_is_server(handshake->ssl)
                                          ? handshake->identity.initiator
                                          : handshake->identity.target);
    }
    return status;
}
