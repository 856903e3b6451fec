/* The connection manager's messages, as management datagrams (MADs). See docs/wire.md. */
#pragma once

#include <infiniband/verbs.h>

#include "base/util.h"
#include "wire/infiniband.h"

#define MAD_QKEY UINT32_C(0x80010000)
enum {
	MAD_SIZE = 256,
	MAD_PACKET_SIZE = 20 + MAD_SIZE,
	MAD_QPN = 1,
	MAD_MAX_PRIVATE = 224,
	MAD_MAX_ARI = 72,
};

/* The ACK delay that we advertise: our QPs acknowledge within 4.096 us x 2^15. */
enum { OUR_ACK_DELAY = 15 };

enum mad_attribute {
	MAD_REQ = 0x10,
	MAD_MRA = 0x11,
	MAD_REJ = 0x12,
	MAD_REP = 0x13,
	MAD_RTU = 0x14,
	MAD_DREQ = 0x15,
	MAD_DREP = 0x16,
	MAD_SIDR_REQ = 0x17,
	MAD_SIDR_REP = 0x18,
	MAD_LAP = 0x19,
	MAD_APR = 0x1a,
};

/* The message that an MRA or a REJ answers. */
enum mad_subject { MAD_ABOUT_REQ, MAD_ABOUT_REP, MAD_ABOUT_OTHER };

enum mad_transport { MAD_RC, MAD_UC, MAD_RD, MAD_EXTENDED };
enum { MAD_EXTENDED_XRC = 1 };

enum rej_reason {
	REJ_TIMEOUT = 4,
	REJ_INVALID_SERVICE_ID = 8,
	REJ_INVALID_TRANSPORT = 9,
	REJ_STALE_CONNECTION = 10,
	REJ_INVALID_GID = 12,
	REJ_INVALID_ALTERNATE_GID = 18,
	REJ_INVALID_MTU = 26,
	REJ_CONSUMER = 28,
	REJ_VENDOR_OPTION = 35,
};

enum sidr_status { SIDR_SUCCESS, SIDR_NO_LISTENER, SIDR_REJECTED };

enum apr_status {
	APR_SUCCESS = 0,
	APR_UNSUPPORTED = 2,
	APR_REJECTED = 3,
	APR_IS_CURRENT = 5,
	APR_INVALID_QPN = 6,
	APR_INVALID_GID = 8, /* the additional information may hold a GID that would do */
};

/* The alternate path of a REQ or a LAP. */
struct mad_path {
	union ibv_gid local_gid, remote_gid;
	uint32_t local_lid, remote_lid;
	uint32_t flow_label, traffic_class, hop_limit, sl, subnet_local, ack_timeout;
};

/*
 * A CM message of any kind. Each kind uses some of the members, and decoding zeroes the rest.
 * "Local" means the sender. Timeouts are exponents. Encoding truncates each number to its field.
 */
struct mad {
	enum mad_attribute attribute;
	uint64_t transaction;
	/* Our packets have no LRH, so an InfiniBand port puts its LID in a reserved field. */
	uint32_t sender_lid;
	uint32_t ece_options, ece_vendor;
	uint32_t local_id, remote_id; /* a SIDR request id is the requester's */
	uint64_t service_id, guid;

	/* The sender's QP. In a DREQ or a LAP, the number is that of the receiver's. */
	uint32_t qpn, qkey;
	uint32_t xrc_qpn;      /* takes the place of @qpn in the REP of an XRC target */
	uint32_t starting_psn; /* the first that the sender expects to receive */
	uint32_t transport, extended_transport, responder_resources, initiator_depth;
	uint32_t flow_control, retry_count, rnr_retry_count, srq, ack_delay;

	uint32_t local_cm_timeout, remote_cm_timeout, max_cm_retries;

	/* The path of a REQ. */
	union ibv_gid local_gid, remote_gid;
	uint32_t local_lid, remote_lid, pkey, mtu;
	uint32_t flow_label, traffic_class, hop_limit, sl, subnet_local, ack_timeout;
	struct mad_path alternate;

	uint32_t subject, service_timeout;
	uint32_t status;     /* enum rej_reason, sidr_status or apr_status */
	uint32_t ari_length; /* of the additional information in a REJ or an APR */
	uint8_t ari[MAD_MAX_ARI];

	uint8_t private_data[MAD_MAX_PRIVATE];
};

void mad_encode(const struct mad *mad, uint8_t out[MAD_SIZE]);

/* Returns false for anything but a CM message. */
bool mad_decode(struct mad *mad, const uint8_t in[MAD_SIZE]);

/* Linux takes a LID in a REQ's alternate path to mean that there is one, and so do we. */
static inline bool mad_has_alternate(const struct mad *req)
{
	return req->alternate.local_lid || req->alternate.remote_lid;
}

size_t mad_private_size(enum mad_attribute attribute);

/* Names for logs. A refusal is a REJ, a SIDR_REP or an APR. */
const char *mad_name(enum mad_attribute attribute);
const char *mad_status_text(const struct mad *refusal);
