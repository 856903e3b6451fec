/* How the InfiniBand CM carries IP addresses and ports: service ids and the IP CM header. */
#pragma once

#include <rdma/rdma_cma.h>

#include "wire/gid.h"

static inline uint64_t service_id_make(enum rdma_port_space space, uint16_t port)
{
	return ((uint64_t)space << 16 & RDMA_IB_IP_PS_MASK) | (port & RDMA_IB_IP_PORT_MASK);
}

static inline uint16_t service_id_port(uint64_t service_id)
{
	return service_id & RDMA_IB_IP_PORT_MASK;
}

/*
 * The service id that an AF_IB address with @sid and @mask names, for an id in port space @own.
 * Returns false if it lies in no space that the id may use.
 */
bool service_id_select(enum rdma_port_space own, uint64_t sid, uint64_t mask, uint64_t *service_id);

/* This header begins the private data of a REQ or SIDR_REQ between IP addresses. */
enum { IP_HEADER_SIZE = 36 };

struct ip_header {
	unsigned ip_version; /* 4 or 6; 0 if the private data has no header */
	uint16_t src_port;
	union ibv_gid src, dst;
};

void ip_header_encode(const struct ip_header *header, uint8_t out[IP_HEADER_SIZE]);

/* Returns false if the version in byte 0 is unknown. AF_IB requests have that byte too. */
bool ip_header_decode(struct ip_header *header, const uint8_t in[IP_HEADER_SIZE]);
