/*
 * The calls that --fault can fail and --chaos can delay. A call's extended forms count as that
 * call: ibv_create_qp_ex() is ibv_create_qp, and ibv_start_poll() is ibv_poll_cq.
 */
#pragma once

#include <stdbool.h>

/* clang-format off */
#define SET_UP_CALLS(X) \
	X(ibv_get_device_list) X(ibv_open_device) X(ibv_query_device) X(ibv_query_port) \
	X(ibv_query_gid) X(ibv_query_pkey) X(ibv_alloc_pd) X(ibv_alloc_td) \
	X(ibv_alloc_parent_domain) X(ibv_alloc_dm) X(ibv_reg_mr) X(ibv_reg_dm_mr) \
	X(ibv_alloc_null_mr) X(ibv_rereg_mr) X(ibv_advise_mr) X(ibv_alloc_mw) \
	X(ibv_create_comp_channel) X(ibv_create_cq) X(ibv_resize_cq) X(ibv_create_srq) \
	X(ibv_modify_srq) X(ibv_query_srq) X(ibv_open_xrcd) X(ibv_create_qp) X(ibv_open_qp) \
	X(ibv_modify_qp) X(ibv_query_qp) X(ibv_create_ah) X(ibv_attach_mcast) \
	X(rdma_get_devices) X(rdma_getaddrinfo) X(rdma_create_event_channel) \
	X(rdma_create_id) X(rdma_create_ep) X(rdma_set_option) X(rdma_migrate_id) \
	X(rdma_bind_addr) X(rdma_resolve_addr) X(rdma_resolve_route) X(rdma_create_qp) \
	X(rdma_create_srq) X(rdma_init_qp_attr) X(rdma_listen) X(rdma_get_request) \
	X(rdma_connect) X(rdma_accept) X(rdma_establish) X(rdma_join_multicast)

#define OTHER_CALLS(X) \
	X(ibv_post_send) X(ibv_post_recv) X(ibv_post_srq_recv) X(ibv_wr_complete) \
	X(ibv_bind_mw) X(ibv_poll_cq) X(ibv_req_notify_cq) X(ibv_get_cq_event) \
	X(ibv_get_async_event) X(ibv_memcpy_to_dm) X(ibv_memcpy_from_dm) X(rdma_get_cm_event) \
	X(rdma_ack_cm_event) X(rdma_notify) X(rdma_reject) X(rdma_disconnect) \
	X(rdma_leave_multicast) X(rdma_destroy_id) X(ibv_detach_mcast) X(ibv_destroy_ah) \
	X(ibv_destroy_qp) X(ibv_close_xrcd) X(ibv_destroy_srq) X(ibv_destroy_cq) \
	X(ibv_destroy_comp_channel) X(ibv_dealloc_mw) X(ibv_dereg_mr) X(ibv_free_dm) \
	X(ibv_dealloc_td) X(ibv_dealloc_pd) X(ibv_close_device)
/* clang-format on */

#define CALL_CONSTANT(name) CALL_##name,
enum call { SET_UP_CALLS(CALL_CONSTANT) OTHER_CALLS(CALL_CONSTANT) CALL_COUNT };

static inline bool call_is_for_set_up(enum call call)
{
	return call < CALL_ibv_post_send;
}

const char *call_name(enum call call);
