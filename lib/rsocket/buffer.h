/* Registered buffers. A buffer starts as zeros, and its pages are resident only once used. */
#pragma once

#include <infiniband/verbs.h>

/* Returns NULL, with errno set, on failure. */
struct ibv_mr *buffer_create(struct ibv_pd *pd, size_t size, unsigned access);

/* Does nothing if @mr is NULL. */
void buffer_destroy(struct ibv_mr *mr);
