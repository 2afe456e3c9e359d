/* Seeded delays and garbage. */
#include "standin.h"

uint64_t standin_chance;

/* SplitMix64, for which any state is a good one. */
uint64_t standin_draw(uint64_t *chance) {
    uint64_t bits = *chance += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* The occasional long one lets a peer get a whole step ahead. */
uint64_t standin_delay(uint64_t *chance) {
    const bool is_long = standin_draw(chance) % 64 == 0;
    return (10 + standin_draw(chance) % (is_long ? 1000 : 60)) * MICROSECOND;
}

void standin_scramble(uint64_t *chance, void *memory, size_t size) {
    for (size_t i = 0; i < size; i++) ((uint8_t *)memory)[i] = standin_draw(chance);
}
