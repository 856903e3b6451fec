/* Loading the kernel's RDMA modules on demand, which needs no privilege. */
#pragma once

/*
 * Ask the kernel by netlink for the character device of @type, "rdma_cm" or "uverbs". If the module
 * that provides it is not loaded, the kernel loads it before it answers. Linux before 5.3 cannot.
 * Nothing is returned: the caller learns the outcome by looking in /dev/infiniband.
 */
void kernel_request_chardev(const char *type);
