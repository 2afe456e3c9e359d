#pragma once

#include <stdint.h>

/* Runs the format's multiply-adds on registers alone, and returns the FLOP done. */
int64_t spin(int64_t rounds);
