#include "wire/mad.h"

#include "wire/bytes.h"

enum { HEADER_SIZE = 24 };

/* Base version 1, class CM, class version 2, method Send. */
static const uint8_t preamble[] = { 1, 0x07, 2, 0x03 };

/* Where a member of struct mad lies in a body. */
struct field {
	uint16_t member, member_size;
	uint16_t byte;	  /* where it starts */
	uint16_t top_bit; /* in that byte, with 7 the highest */
	uint16_t width;	  /* in bits; above 64 the field is a string of bytes */
	uint16_t shift;	  /* the lowest bit of the member that it holds */
};

#define PART(name, byte, top_bit, width, shift)                                                    \
	{                                                                                          \
		offsetof(struct mad, name), sizeof(((struct mad *)0)->name), byte, top_bit, width, \
			shift                                                                      \
	}
#define BITS(name, byte, top_bit, width) PART(name, byte, top_bit, width, 0)
#define BYTES(name, byte, count) PART(name, byte, 7, 8 * (count), 0)

/* clang-format off */
static const struct field req_fields[] = {
	BYTES(local_id,              0, 4),
	BYTES(ece_vendor,            5, 3),
	BYTES(service_id,            8, 8),
	BYTES(guid,                 16, 8),
	BYTES(qpn,                  32, 3),
	BYTES(responder_resources,  35, 1),
	BYTES(initiator_depth,      39, 1),
	BITS(remote_cm_timeout,     43, 7, 5),
	BITS(transport,             43, 2, 2),
	BITS(flow_control,          43, 0, 1),
	BYTES(starting_psn,         44, 3),
	BITS(local_cm_timeout,      47, 7, 5),
	BITS(retry_count,           47, 2, 3),
	BYTES(pkey,                 48, 2),
	BITS(mtu,                   50, 7, 4),
	BITS(rnr_retry_count,       50, 2, 3),
	BITS(max_cm_retries,        51, 7, 4),
	BITS(srq,                   51, 3, 1),
	BITS(extended_transport,    51, 2, 3),
	BYTES(local_lid,            52, 2),
	BYTES(remote_lid,           54, 2),
	BYTES(local_gid,            56, 16),
	BYTES(remote_gid,           72, 16),
	BITS(flow_label,            88, 7, 20),
	BYTES(traffic_class,        92, 1),
	BYTES(hop_limit,            93, 1),
	BITS(sl,                    94, 7, 4),
	BITS(subnet_local,          94, 3, 1),
	BITS(ack_timeout,           95, 7, 5),
	BYTES(alternate.local_lid,           96, 2),
	BYTES(alternate.remote_lid,          98, 2),
	BYTES(alternate.local_gid,          100, 16),
	BYTES(alternate.remote_gid,         116, 16),
	BITS(alternate.flow_label,          132, 7, 20),
	BYTES(alternate.traffic_class,      136, 1),
	BYTES(alternate.hop_limit,          137, 1),
	BITS(alternate.sl,                  138, 7, 4),
	BITS(alternate.subnet_local,        138, 3, 1),
	BITS(alternate.ack_timeout,         139, 7, 5),
};

static const struct field mra_fields[] = {
	BYTES(local_id,              0, 4),
	BYTES(remote_id,             4, 4),
	BITS(subject,                8, 7, 2),
	BITS(service_timeout,        9, 7, 5),
};

static const struct field rej_fields[] = {
	BYTES(local_id,              0, 4),
	BYTES(remote_id,             4, 4),
	BITS(subject,                8, 7, 2),
	BITS(ari_length,             9, 7, 7),
	BYTES(status,               10, 2),
	BYTES(ari,                  12, MAD_MAX_ARI),
};

static const struct field rep_fields[] = {
	BYTES(local_id,              0, 4),
	BYTES(remote_id,             4, 4),
	BYTES(qpn,                  12, 3),
	PART(ece_vendor,            15, 7, 8, 16),
	BYTES(xrc_qpn,              16, 3),
	PART(ece_vendor,            19, 7, 8, 8),
	BYTES(starting_psn,         20, 3),
	PART(ece_vendor,            23, 7, 8, 0),
	BYTES(responder_resources,  24, 1),
	BYTES(initiator_depth,      25, 1),
	BITS(ack_delay,             26, 7, 5),
	BITS(flow_control,          26, 0, 1),
	BITS(rnr_retry_count,       27, 7, 3),
	BITS(srq,                   27, 4, 1),
	BYTES(guid,                 28, 8),
};

static const struct field ids_only[] = {
	BYTES(local_id,              0, 4),
	BYTES(remote_id,             4, 4),
};

static const struct field dreq_fields[] = {
	BYTES(local_id,              0, 4),
	BYTES(remote_id,             4, 4),
	BYTES(qpn,                   8, 3),
};

static const struct field sidr_req_fields[] = {
	BYTES(local_id,              0, 4),
	BYTES(pkey,                  4, 2),
	BYTES(service_id,            8, 8),
};

static const struct field sidr_rep_fields[] = {
	BYTES(remote_id,             0, 4),
	BYTES(status,                4, 1),
	PART(ece_vendor,             7, 7, 8, 8),
	BYTES(qpn,                   8, 3),
	PART(ece_vendor,            11, 7, 8, 0),
	BYTES(service_id,           12, 8),
	BYTES(qkey,                 20, 4),
};

static const struct field lap_fields[] = {
	BYTES(local_id,              0, 4),
	BYTES(remote_id,             4, 4),
	BYTES(qpn,                  12, 3),
	BITS(remote_cm_timeout,     15, 7, 5),
	BYTES(alternate.local_lid,          20, 2),
	BYTES(alternate.remote_lid,         22, 2),
	BYTES(alternate.local_gid,          24, 16),
	BYTES(alternate.remote_gid,         40, 16),
	BITS(alternate.flow_label,          56, 7, 20),
	BYTES(alternate.traffic_class,      59, 1),
	BYTES(alternate.hop_limit,          60, 1),
	BITS(alternate.sl,                  62, 7, 4),
	BITS(alternate.subnet_local,        62, 3, 1),
	BITS(alternate.ack_timeout,         63, 7, 5),
};

static const struct field apr_fields[] = {
	BYTES(local_id,              0, 4),
	BYTES(remote_id,             4, 4),
	BYTES(ari_length,            8, 1),
	BYTES(status,                9, 1),
	BYTES(ari,                  12, MAD_MAX_ARI),
};
/* clang-format on */

struct layout {
	const char *name;
	const struct field *fields;
	size_t field_count;
	size_t private_size; /* the private data ends the body */
};

#define LAYOUT(name, fields, private_size)                                                         \
	[MAD_##name] = { #name, fields, ARRAY_SIZE(fields), private_size }

static const struct layout layouts[] = {
	LAYOUT(REQ, req_fields, 92),
	LAYOUT(MRA, mra_fields, 222),
	LAYOUT(REJ, rej_fields, 148),
	LAYOUT(REP, rep_fields, 196),
	LAYOUT(RTU, ids_only, 224),
	LAYOUT(DREQ, dreq_fields, 220),
	LAYOUT(DREP, ids_only, 224),
	LAYOUT(SIDR_REQ, sidr_req_fields, 216),
	LAYOUT(SIDR_REP, sidr_rep_fields, 136),
	LAYOUT(LAP, lap_fields, 168),
	LAYOUT(APR, apr_fields, 148),
};

/* A field's bit position in the big-endian 64-bit word that starts at its first byte. */
static unsigned place_of(const struct field *field)
{
	return 56 + field->top_bit + 1 - field->width;
}

static uint64_t mask_of(const struct field *field)
{
	return UINT64_MAX >> (64 - field->width);
}

static void encode_field(const struct field *field, const struct mad *mad, uint8_t *body)
{
	const void *member = (const char *)mad + field->member;
	uint8_t *at = body + field->byte;
	uint64_t value;

	if (field->width > 64) {
		memcpy(at, member, field->member_size);
		return;
	}
	value = field->member_size == 8 ? *(const uint64_t *)member : *(const uint32_t *)member;
	put_be(at, 8, get_be(at, 8) | (value >> field->shift & mask_of(field)) << place_of(field));
}

static void decode_field(const struct field *field, struct mad *mad, const uint8_t *body)
{
	void *member = (char *)mad + field->member;
	const uint8_t *at = body + field->byte;
	uint64_t value;

	if (field->width > 64) {
		memcpy(member, at, field->member_size);
		return;
	}
	value = (get_be(at, 8) >> place_of(field) & mask_of(field)) << field->shift;
	if (field->member_size == 8)
		*(uint64_t *)member |= value;
	else
		*(uint32_t *)member |= value;
}

void mad_encode(const struct mad *mad, uint8_t out[MAD_SIZE])
{
	const struct layout *layout = &layouts[mad->attribute];

	memset(out, 0, MAD_SIZE);
	memcpy(out, preamble, sizeof(preamble));
	put_be(&out[6], 2, mad->sender_lid);
	put_be(&out[8], 8, mad->transaction);
	put_be(&out[16], 2, mad->attribute);
	put_be(&out[20], 4, mad->ece_options);
	for (size_t i = 0; i < layout->field_count; i++)
		encode_field(&layout->fields[i], mad, &out[HEADER_SIZE]);
	memcpy(&out[MAD_SIZE - layout->private_size], mad->private_data, layout->private_size);
}

bool mad_decode(struct mad *mad, const uint8_t in[MAD_SIZE])
{
	uint64_t attribute = get_be(&in[16], 2);
	const struct layout *layout;

	if (memcmp(in, preamble, sizeof(preamble)) != 0 || attribute < MAD_REQ ||
	    attribute >= ARRAY_SIZE(layouts))
		return false;
	layout = &layouts[attribute];
	*mad = (struct mad){ .attribute = attribute,
			     .sender_lid = get_be(&in[6], 2),
			     .transaction = get_be(&in[8], 8),
			     .ece_options = get_be(&in[20], 4) };
	for (size_t i = 0; i < layout->field_count; i++)
		decode_field(&layout->fields[i], mad, &in[HEADER_SIZE]);
	memcpy(mad->private_data, &in[MAD_SIZE - layout->private_size], layout->private_size);
	return true;
}

size_t mad_private_size(enum mad_attribute attribute)
{
	return layouts[attribute].private_size;
}

const char *mad_name(enum mad_attribute attribute)
{
	return layouts[attribute].name;
}

const char *mad_status_text(const struct mad *refusal)
{
	static const char *const reasons[] = {
		[1] = "the peer has no QP to spare",
		[3] = "the peer is out of resources",
		[REJ_TIMEOUT] = "the connector timed out or gave up",
		[5] = "unsupported request",
		[6] = "invalid communication id",
		[REJ_INVALID_SERVICE_ID] = "invalid service id, no listener on that port",
		[REJ_INVALID_TRANSPORT] = "invalid transport service type",
		[REJ_STALE_CONNECTION] = "stale connection, the QP is in use by an older one",
		[REJ_INVALID_GID] = "invalid GID, the path's addresses do not fit",
		[REJ_INVALID_ALTERNATE_GID] =
			"invalid alternate GID, the peer cannot use that path",
		[REJ_INVALID_MTU] = "invalid path MTU, too large for the route",
		[27] = "insufficient responder resources",
		[REJ_CONSUMER] = "rejected by the consumer, the program at the other end",
		[REJ_VENDOR_OPTION] = "vendor option (ECE) not supported",
	};
	static const char *const statuses[] = {
		"success",
		"no listener on that port",
		"rejected by the service provider",
		"no QP available",
		"redirected",
		"unsupported class version",
	};
	static const char *const path_statuses[] = {
		[APR_SUCCESS] = "success",
		[APR_UNSUPPORTED] = "the peer does not support alternate paths",
		[APR_REJECTED] = "the peer cannot use that path",
		[APR_IS_CURRENT] = "that is the primary path",
		[APR_INVALID_QPN] = "the QP number is not the connection's",
		[APR_INVALID_GID] = "invalid GID, the path's addresses do not fit",
	};
	uint32_t status = refusal->status;
	const char *text;

	if (refusal->attribute == MAD_REJ)
		text = status < ARRAY_SIZE(reasons) ? reasons[status] : NULL;
	else if (refusal->attribute == MAD_APR)
		text = status < ARRAY_SIZE(path_statuses) ? path_statuses[status] : NULL;
	else
		text = status < ARRAY_SIZE(statuses) ? statuses[status] : NULL;
	return text ? text : "a reason that RoCE peers do not normally give";
}
