/* InfiniBand path records: converting between the wire's packed form and an id's form. */
#pragma once

#include <endian.h>
#include <infiniband/sa.h>

/* Mark a record as one reversible path whose MTU, rate and lifetime are exact values. */
static inline struct ibv_sa_path_rec path_record_exact(struct ibv_sa_path_rec record)
{
	enum { SELECTOR_EXACTLY = 2 };

	record.reversible = record.numb_path = 1;
	record.mtu_selector = record.rate_selector = record.packet_life_time_selector =
		SELECTOR_EXACTLY;
	return record;
}

/* The top two bits of the packed MTU, rate and lifetime are selectors. */
static inline struct ibv_sa_path_rec path_record_unpack(const struct ibv_path_record *packed)
{
	uint32_t flow_and_hops = be32toh(packed->flowlabel_hoplimit);

	return path_record_exact(
		(struct ibv_sa_path_rec){ .dgid = packed->dgid,
					  .sgid = packed->sgid,
					  .dlid = packed->dlid,
					  .slid = packed->slid,
					  .flow_label = htobe32(flow_and_hops >> 8 & 0xfffff),
					  .hop_limit = flow_and_hops & 0xff,
					  .traffic_class = packed->tclass,
					  .pkey = packed->pkey,
					  .sl = be16toh(packed->qosclass_sl) & 0xf,
					  .mtu = packed->mtu & 0x3f,
					  .rate = packed->rate & 0x3f,
					  .packet_life_time = packed->packetlifetime & 0x3f,
					  .preference = packed->preference });
}

static inline struct ibv_path_record path_record_pack(const struct ibv_sa_path_rec *record)
{
	return (struct ibv_path_record){
		.dgid = record->dgid,
		.sgid = record->sgid,
		.dlid = record->dlid,
		.slid = record->slid,
		.flowlabel_hoplimit = htobe32(be32toh(record->flow_label) << 8 | record->hop_limit),
		.tclass = record->traffic_class,
		.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
		.pkey = record->pkey,
		.qosclass_sl = htobe16(record->sl),
		.mtu = record->mtu_selector << 6 | record->mtu,
		.rate = record->rate_selector << 6 | record->rate,
		.packetlifetime = record->packet_life_time_selector << 6 | record->packet_life_time,
		.preference = record->preference
	};
}
