/*
 * The library whose handle a program gets when it loads libibverbs with dlopen(); see loader.c.
 *
 * dlvsym() accepts no definition without a version, so this exports each of the device's calls
 * under the version that libibverbs gives it. All other calls are found in libibverbs, which it
 * depends on.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "base/util.h"

/* The linker keeps a dependency only if something of it is used. */
__attribute__((used)) static const char *(*const from_libibverbs)(enum ibv_wc_status) =
	ibv_wc_status_str;

static void *find(const char *name)
{
	void *device = dlopen("librdmacm.so.1", RTLD_LAZY | RTLD_NOLOAD);

	return device ? dlsym(device, name) : NULL;
}

/* An indirect function: a lookup returns the device's own function, so calls cost no more. */
#define CALL(minor, name)                                                                          \
	__attribute__((used)) static void (*choose_##name(void))(void)                             \
	{                                                                                          \
		return (void (*)(void))find(#name);                                                \
	}                                                                                          \
	EXPORT void shim_##name(void) __attribute__((ifunc("choose_" #name)));                     \
	__asm__(".symver shim_" #name ", " #name "@@IBVERBS_1." #minor)

CALL(0, ibv_create_comp_channel);
CALL(0, ibv_destroy_comp_channel);
CALL(1, ibv_ack_async_event);
CALL(1, ibv_ack_cq_events);
CALL(1, ibv_alloc_pd);
CALL(1, ibv_attach_mcast);
CALL(1, ibv_close_device);
CALL(1, ibv_create_ah);
CALL(1, ibv_create_ah_from_wc);
CALL(1, ibv_create_cq);
CALL(1, ibv_create_qp);
CALL(1, ibv_create_srq);
CALL(1, ibv_dealloc_pd);
CALL(1, ibv_dereg_mr);
CALL(1, ibv_destroy_ah);
CALL(1, ibv_destroy_cq);
CALL(1, ibv_destroy_qp);
CALL(1, ibv_destroy_srq);
CALL(1, ibv_detach_mcast);
CALL(1, ibv_fork_init);
CALL(1, ibv_free_device_list);
CALL(1, ibv_get_async_event);
CALL(1, ibv_get_cq_event);
CALL(1, ibv_get_device_guid);
CALL(1, ibv_get_device_list);
CALL(1, ibv_get_device_name);
CALL(1, ibv_init_ah_from_wc);
CALL(1, ibv_modify_qp);
CALL(1, ibv_modify_srq);
CALL(1, ibv_open_device);
CALL(1, ibv_query_device);
CALL(1, ibv_query_gid);
CALL(1, ibv_query_pkey);
CALL(1, ibv_query_port);
CALL(1, ibv_query_qp);
CALL(1, ibv_query_srq);
CALL(1, ibv_reg_mr);
CALL(1, ibv_rereg_mr);
CALL(1, ibv_resize_cq);
CALL(1, ibv_resolve_eth_l2_from_gid);
CALL(5, ibv_get_pkey_index);
CALL(6, ibv_qp_to_qp_ex);
CALL(7, ibv_reg_mr_iova);
CALL(8, ibv_reg_mr_iova2);
CALL(9, ibv_get_device_index);
CALL(10, ibv_import_device);
CALL(10, ibv_import_mr);
CALL(10, ibv_import_pd);
CALL(10, ibv_query_ece);
CALL(10, ibv_set_ece);
CALL(10, ibv_unimport_mr);
CALL(10, ibv_unimport_pd);
CALL(11, _ibv_query_gid_ex);
CALL(11, _ibv_query_gid_table);
CALL(12, ibv_reg_dmabuf_mr);
CALL(13, ibv_import_dm);
CALL(13, ibv_is_fork_initialized);
CALL(13, ibv_unimport_dm);
CALL(14, ibv_query_qp_data_in_order);
CALL(15, ibv_alloc_dmah);
CALL(15, ibv_dealloc_dmah);
CALL(15, ibv_reg_mr_ex);
CALL(16, ibv_dm_export_dmabuf_fd);
CALL(16, ibv_query_port_speed);
CALL(17, ibv_alloc_buf);
CALL(17, ibv_free_buf);
CALL(17, ibv_reg_buf_mr);
CALL(18, _ibv_query_comp_cntr_caps);
CALL(18, ibv_create_comp_cntr);
CALL(18, ibv_destroy_comp_cntr);
CALL(18, ibv_export_buf_dmabuf_fd);
CALL(18, ibv_inc_comp_cntr);
CALL(18, ibv_inc_err_comp_cntr);
CALL(18, ibv_qp_attach_comp_cntr);
CALL(18, ibv_read_comp_cntr);
CALL(18, ibv_read_err_comp_cntr);
CALL(18, ibv_set_comp_cntr);
CALL(18, ibv_set_err_comp_cntr);
