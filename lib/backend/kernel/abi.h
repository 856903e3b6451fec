/* The kernel's interface to rdma_ucm: its header, and the parts that old versions of that lack. */
#pragma once

#include <rdma/rdma_cma.h>

/* The kernel's header has enumerators with the same names as ours, so rename its copies. */
#define RDMA_PS_IPOIB UCMA_PS_IPOIB
#define RDMA_PS_IB UCMA_PS_IB
#define RDMA_PS_TCP UCMA_PS_TCP
#define RDMA_PS_UDP UCMA_PS_UDP
#define RDMA_MC_JOIN_FLAG_FULLMEMBER UCMA_JOIN_FULLMEMBER
#define RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER UCMA_JOIN_SENDONLY
#define RDMA_MC_JOIN_FLAG_RESERVED UCMA_JOIN_RESERVED
#define RDMA_OPTION_ID UCMA_OPTION_ID
#define RDMA_OPTION_IB UCMA_OPTION_IB
#define RDMA_OPTION_ID_TOS UCMA_OPTION_TOS
#define RDMA_OPTION_ID_REUSEADDR UCMA_OPTION_REUSEADDR
#define RDMA_OPTION_ID_AFONLY UCMA_OPTION_AFONLY
#define RDMA_OPTION_ID_ACK_TIMEOUT UCMA_OPTION_ACK_TIMEOUT
#define RDMA_OPTION_IB_PATH UCMA_OPTION_PATH
#include <rdma/rdma_user_cm.h>

/* These gained members in Linux 5.8. An older kernel ignores those, and leaves them unwritten. */

struct ucma_ece {
	uint32_t vendor_id, options;
};

struct ucma_connect {
	struct rdma_ucm_conn_param conn_param;
	uint32_t id, reserved;
	struct ucma_ece ece;
};

struct ucma_accept {
	uint64_t uid;
	struct rdma_ucm_conn_param conn_param;
	uint32_t id, reserved;
	struct ucma_ece ece;
};

struct ucma_reject {
	uint32_t id;
	uint8_t private_data_len, reason, reserved[2];
	uint8_t private_data[RDMA_MAX_PRIVATE_DATA];
};

struct ucma_address_response {
	__be64 node_guid;
	uint8_t port_num, reserved;
	__be16 pkey;
	uint16_t src_size, dst_size;
	struct sockaddr_storage src_addr, dst_addr;
	uint32_t device_index, reserved_too;
};

struct ucma_event {
	uint64_t uid;
	uint32_t id, event, status;
	union {
		struct rdma_ucm_conn_param conn;
		struct rdma_ucm_ud_param ud;
	} param;
	uint32_t reserved;
	struct ucma_ece ece;
};

/* A kernel that lacks this command, as 6.12 does, answers EINVAL. */
enum { UCMA_COMMAND_WRITE_EVENT = 24 };

struct ucma_write_event {
	uint32_t id, reserved, event, status;
	union {
		struct rdma_ucm_ud_param largest;
		uint64_t arg;
	};
};
