#include "../narrow/format.h"

typedef uint16x8_t quads;

INLINE quads q_load(const operand *p) { return vld1q_u16(p); }
INLINE quads q_load_two_rows(const operand *p) { return vld1q_u16(p); }

INLINE vec add_blocks(vec sum, quads a, quads b) {
    __asm__ volatile("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE vec upper_row(vec a, vec b) { return (vec)vuzp1q_f64((float64x2_t)a, (float64x2_t)b); }
INLINE vec lower_row(vec a, vec b) { return (vec)vuzp2q_f64((float64x2_t)a, (float64x2_t)b); }

#include "bfmmla.h"
