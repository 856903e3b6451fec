/*
 * For a program that was linked with the software device and is run on real devices. Its references
 * to ibv_* calls have no version, so libibverbs would give it the oldest version of each, whose
 * structures differ. An unversioned reference binds to these forwarders instead, which call the
 * current version. A versioned reference does not match them.
 */
#include <stdint.h>

#include "base/util.h"

/* No call has more than five arguments, and every argument and result fits in a word. */
#define CALL(name)                                                                                 \
	uintptr_t current_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e); \
	EXPORT __typeof__(current_##name) forward_##name;                                          \
	uintptr_t forward_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e)  \
	{                                                                                          \
		return current_##name(a, b, c, d, e);                                              \
	}                                                                                          \
	__asm__(".symver current_" #name ", " #name "@IBVERBS_1.1\n"                               \
		".symver forward_" #name ", " #name "@URCM_CURRENT")

CALL(ibv_ack_async_event);
CALL(ibv_ack_cq_events);
CALL(ibv_alloc_pd);
CALL(ibv_attach_mcast);
CALL(ibv_close_device);
CALL(ibv_create_ah);
CALL(ibv_create_cq);
CALL(ibv_create_qp);
CALL(ibv_create_srq);
CALL(ibv_dealloc_pd);
CALL(ibv_dereg_mr);
CALL(ibv_destroy_ah);
CALL(ibv_destroy_cq);
CALL(ibv_destroy_qp);
CALL(ibv_destroy_srq);
CALL(ibv_detach_mcast);
CALL(ibv_free_device_list);
CALL(ibv_get_async_event);
CALL(ibv_get_cq_event);
CALL(ibv_get_device_guid);
CALL(ibv_get_device_list);
CALL(ibv_get_device_name);
CALL(ibv_modify_qp);
CALL(ibv_modify_srq);
CALL(ibv_open_device);
CALL(ibv_query_device);
CALL(ibv_query_gid);
CALL(ibv_query_pkey);
CALL(ibv_query_port);
CALL(ibv_query_qp);
CALL(ibv_query_srq);
CALL(ibv_reg_mr);
CALL(ibv_resize_cq);
