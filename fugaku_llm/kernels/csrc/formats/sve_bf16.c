#include "../narrow/format.h"

typedef svuint16_t quads;

INLINE quads q_load(const operand *p) { return svld1_u16(svptrue_b8(), p); }
INLINE quads q_load_two_rows(const operand *p) { return svld1rq_u16(svptrue_b8(), p); }

INLINE vec add_blocks(vec sum, quads a, quads b) {
    __asm__ volatile("bfmmla %0.s, %1.h, %2.h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE vec upper_row(vec a, vec b) {
    return svreinterpret_f32(svuzp1(svreinterpret_f64(a), svreinterpret_f64(b)));
}

INLINE vec lower_row(vec a, vec b) {
    return svreinterpret_f32(svuzp2(svreinterpret_f64(a), svreinterpret_f64(b)));
}

#include "bfmmla.h"
