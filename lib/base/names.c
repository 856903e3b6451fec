#include "base/names.h"

#include "base/util.h"
#include "compat/newer_verbs.h"

#define EVENT(name) [IBV_EVENT_##name] = "IBV_EVENT_" #name
#define STATUS(name) [IBV_WC_##name] = "IBV_WC_" #name

const char *event_name(enum ibv_event_type type)
{
	static const char *const names[] = {
		EVENT(CQ_ERR),	      EVENT(QP_FATAL),		EVENT(QP_REQ_ERR),
		EVENT(QP_ACCESS_ERR), EVENT(COMM_EST),		EVENT(SQ_DRAINED),
		EVENT(DEVICE_FATAL),  EVENT(PORT_ACTIVE),	EVENT(PORT_ERR),
		EVENT(LID_CHANGE),    EVENT(SRQ_LIMIT_REACHED), EVENT(QP_LAST_WQE_REACHED),
		EVENT(GID_CHANGE),    EVENT(PATH_MIG),		EVENT(PATH_MIG_ERR),
	};

	return type < ARRAY_SIZE(names) && names[type] ? names[type] : "an unknown event";
}

const char *wc_status_name(enum ibv_wc_status status)
{
	static const char *const names[] = {
		STATUS(LOC_LEN_ERR),	   STATUS(LOC_PROT_ERR),   STATUS(MW_BIND_ERR),
		STATUS(BAD_RESP_ERR),	   STATUS(LOC_ACCESS_ERR), STATUS(REM_INV_REQ_ERR),
		STATUS(REM_ACCESS_ERR),	   STATUS(REM_OP_ERR),	   STATUS(RETRY_EXC_ERR),
		STATUS(RNR_RETRY_EXC_ERR), STATUS(FATAL_ERR),	   STATUS(WR_FLUSH_ERR),
		STATUS(LOC_QP_OP_ERR),	   STATUS(REM_ABORT_ERR),  STATUS(RESP_TIMEOUT_ERR),
		STATUS(GENERAL_ERR),
	};

	return status < ARRAY_SIZE(names) && names[status] ? names[status] : "an unknown error";
}

const char *wr_opcode_name(enum ibv_wr_opcode opcode)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "WRITE",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "WRITE_WITH_IMM",
		[IBV_WR_SEND] = "SEND",
		[IBV_WR_SEND_WITH_IMM] = "SEND_WITH_IMM",
		[IBV_WR_RDMA_READ] = "READ",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "CMP_AND_SWP",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "FETCH_AND_ADD",
		[IBV_WR_LOCAL_INV] = "LOCAL_INV",
		[IBV_WR_BIND_MW] = "BIND_MW",
		[IBV_WR_SEND_WITH_INV] = "SEND_WITH_INV",
		[WR_FLUSH] = "FLUSH",
		[WR_ATOMIC_WRITE] = "ATOMIC_WRITE",
	};

	return opcode < ARRAY_SIZE(names) && names[opcode] ? names[opcode] : "unknown";
}

const char *qp_type_name(enum ibv_qp_type type)
{
	static const char *const names[] = {
		[IBV_QPT_RC] = "RC",
		[IBV_QPT_UC] = "UC",
		[IBV_QPT_UD] = "UD",
		[IBV_QPT_XRC_SEND] = "XRC_SEND",
		[IBV_QPT_XRC_RECV] = "XRC_RECV",
	};

	return type < ARRAY_SIZE(names) && names[type] ? names[type] : "unknown";
}

const char *access_name(unsigned access)
{
	static const char *const names[] = {
		"IBV_ACCESS_LOCAL_WRITE",   "IBV_ACCESS_REMOTE_WRITE", "IBV_ACCESS_REMOTE_READ",
		"IBV_ACCESS_REMOTE_ATOMIC", "IBV_ACCESS_MW_BIND",
	};
	unsigned bit = __builtin_ctz(access);

	if (bit < ARRAY_SIZE(names))
		return names[bit];
	return access & ACCESS_FLUSH_GLOBAL ? "IBV_ACCESS_FLUSH_GLOBAL"
					    : "IBV_ACCESS_FLUSH_PERSISTENT";
}
