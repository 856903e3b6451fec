/* URCM_FAULT: harm that the user has asked for. All of this is used under the engine lock. */
#pragma once

#include "fabric/carrier.h"
#include "wire/mad.h"

/* Unless this is set, all packets pass. */
extern bool faults_are_on;

/* Reads the variable, once. A bad value is named on standard error, and ignored. */
void faults_start(void);

/* True if the packet is to be sent now. Otherwise it is lost, or a copy is sent later. */
bool faults_let_pass(const struct outgoing *out);

/* Whether to drop this CM message, on its way to or from the peer at @path. */
bool faults_drop_mad(const uint8_t mad[MAD_SIZE], const struct path *path);

/* The reason to reject one more request with, or 0. */
unsigned faults_take_rejection(void);
