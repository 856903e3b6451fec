#include "device/names.h"

#include "base/util.h"

#define EVENT(name) [IBV_EVENT_##name] = "IBV_EVENT_" #name
#define STATUS(name) [IBV_WC_##name] = "IBV_WC_" #name

const char *event_name(enum ibv_event_type type)
{
	static const char *const names[] = {
		EVENT(CQ_ERR),
		EVENT(QP_FATAL),
		EVENT(QP_REQ_ERR),
		EVENT(QP_ACCESS_ERR),
		EVENT(COMM_EST),
		EVENT(SQ_DRAINED),
		EVENT(DEVICE_FATAL),
		EVENT(PORT_ACTIVE),
		EVENT(PORT_ERR),
		EVENT(SRQ_LIMIT_REACHED),
		EVENT(QP_LAST_WQE_REACHED),
		EVENT(GID_CHANGE),
	};

	return type < ARRAY_SIZE(names) && names[type] ? names[type] : "an unknown event";
}

const char *wc_status_name(enum ibv_wc_status status)
{
	static const char *const names[] = {
		STATUS(LOC_LEN_ERR),	   STATUS(LOC_PROT_ERR),   STATUS(MW_BIND_ERR),
		STATUS(BAD_RESP_ERR),	   STATUS(LOC_ACCESS_ERR), STATUS(REM_INV_REQ_ERR),
		STATUS(REM_ACCESS_ERR),	   STATUS(REM_OP_ERR),	   STATUS(RETRY_EXC_ERR),
		STATUS(RNR_RETRY_EXC_ERR), STATUS(FATAL_ERR),
	};

	return status < ARRAY_SIZE(names) && names[status] ? names[status] : "an unknown error";
}
