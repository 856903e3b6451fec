#!/bin/sh
exec "${srcdir:?}/tests/in-namespace" tests/check-guest
