/*
 * What <infiniband/verbs.h> has gained since rdma-core 28. The software device provides these calls
 * whichever headers it was built with, since a program may have been built with newer ones.
 */
#pragma once

#include <infiniband/verbs.h>

#if !HAVE_DECL_IBV_GET_DEVICE_INDEX
int ibv_get_device_index(struct ibv_device *device);
#endif

#if !HAVE_DECL_IBV_IMPORT_PD
struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle);
#endif

#if !HAVE_DECL_IBV_SET_ECE
struct ibv_ece {
	uint32_t vendor_id, options, comp_mask;
};

int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece);
int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece);
#endif

#if !HAVE_DECL_IBV_QUERY_GID_EX
enum { IBV_GID_TYPE_IB, IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2 };

struct ibv_gid_entry {
	union ibv_gid gid;
	uint32_t gid_index, port_num, gid_type, ndev_ifindex;
};

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size);
ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t max_entries, uint32_t flags, size_t entry_size);

#define ibv_query_gid_ex(...) _ibv_query_gid_ex(__VA_ARGS__, sizeof(struct ibv_gid_entry))
#define ibv_query_gid_table(...) _ibv_query_gid_table(__VA_ARGS__, sizeof(struct ibv_gid_entry))
#endif

#if !HAVE_DECL_IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT
#define IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT 2
#endif

#if !HAVE_DECL_IBV_IS_FORK_INITIALIZED
enum ibv_fork_status { IBV_FORK_DISABLED, IBV_FORK_ENABLED, IBV_FORK_UNNEEDED };

enum ibv_fork_status ibv_is_fork_initialized(void);
#endif

#if !HAVE_DECL_IBV_QUERY_QP_DATA_IN_ORDER
int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags);
#endif
