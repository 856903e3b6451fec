#!/bin/sh
URCM_LINK=udp exec "${srcdir:?}/tests/in-namespace" tests/check-wire-stress
