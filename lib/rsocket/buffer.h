/* Registered memory of our own, which starts as zeros and is resident only once it is used. */
#pragma once

#include <infiniband/verbs.h>

/* NULL, with errno set, on failure. */
struct ibv_mr *buffer_create(struct ibv_pd *pd, size_t size, unsigned access);

/* Takes NULL. */
void buffer_destroy(struct ibv_mr *mr);
