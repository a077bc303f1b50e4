/* The way to the test: a request's name and its words go out on stderr, and replies come in on stdin. */
#pragma once
#include <stddef.h>
#include <stdint.h>

extern int interrupts_on, plic_on;

void request(const char *name);
void send_bytes(const void *data, size_t size);
void send_word(uint32_t word);
void receive_bytes(void *data, size_t size);
uint32_t receive_word(void);
